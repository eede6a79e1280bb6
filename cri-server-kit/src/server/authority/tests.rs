use tokio::io::AsyncWriteExt;

use super::*;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const SETTINGS: u8 = 0x4;
/// `:method: POST`, `:scheme: http` and `:path: /`, from the static table.
const POST: &[u8] = &[0x83, 0x86, 0x84];

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    FrameHead { len: payload.len(), kind, flags, stream }.write(&mut frame);
    frame.extend_from_slice(payload);
    frame
}

fn request(stream: u32, fields: &[u8]) -> Vec<u8> {
    frame(HEADERS, END_HEADERS | END_STREAM, stream, &[POST, fields].concat())
}

fn opening() -> Vec<u8> {
    [PREFACE, &frame(SETTINGS, 0, 0, &[])].concat()
}

/// The requests that a real h2 server makes of `frames`, read `chunk` bytes at a time.
async fn accepted(frames: Vec<u8>, chunk: usize, count: usize) -> Vec<http::request::Parts> {
    let (reader, mut writer) = tokio::io::duplex(chunk);
    tokio::spawn(async move {
        writer.write_all(&frames).await.unwrap();
        std::future::pending::<()>().await;
    });
    let io = MaskedAuthority::new(tokio::io::join(reader, tokio::io::sink()));
    let mut connection = h2::server::handshake(io).await.unwrap();
    let mut requests = Vec::new();
    while requests.len() < count {
        let (request, _) = connection.accept().await.expect("a request").unwrap();
        requests.push(request.into_parts().0);
    }
    requests
}

fn authorities(requests: &[http::request::Parts]) -> Vec<&str> {
    requests.iter().map(|request| request.uri.authority().unwrap().as_str()).collect()
}

#[tokio::test]
async fn every_spelling_of_a_path_authority_is_served() {
    let plain = [&[0x41, 7][..], b"/a.sock"].concat();
    let named = [&[0x40, 10][..], b":authority", &[6], b"%2Fa.s"].concat();
    let huffman_name = b"\x00\x88\xb8\x3b\x53\x39\xec\x32\x7d\x7f\x02/a";
    // 011000 00011 011000 and padding: "/a/"
    let huffman_value = b"\x01\x83\x60\x6c\x7f";
    let name_from_table = b"\x7e\x04/run";
    let frames = [
        opening(),
        request(1, &plain),
        request(3, &[0x80 | 62]),
        request(5, &named),
        request(7, huffman_name),
        request(9, huffman_value),
        request(11, name_from_table),
        request(13, &[0x80 | 64]),
    ];
    for chunk in [1, 2, 7, 4096] {
        let requests = accepted(frames.concat(), chunk, 7).await;
        let lengths: Vec<_> = authorities(&requests).iter().map(|name| name.len()).collect();
        assert_eq!(lengths, [7, 7, 6, 2, 3, 4, 7]);
    }
}

#[tokio::test]
async fn padded_prioritised_and_continued_headers_are_served() {
    let first = [&[3][..], &[0, 0, 0, 0, 16], POST, &[0x41, 7], b"/a.", &[0; 3]].concat();
    let frames = [
        opening(),
        frame(HEADERS, PADDED | PRIORITY | END_STREAM, 1, &first),
        frame(CONTINUATION, 0, 1, b"sock"),
        frame(CONTINUATION, END_HEADERS, 1, b"\x00\x01k\x01v"),
    ];
    let requests = accepted(frames.concat(), 3, 1).await;
    assert_eq!(authorities(&requests), ["xxxxxxx"]);
    assert_eq!(requests[0].headers["k"], "v");
}

/// h2's own encoder uses Huffman coding, the table, eviction and continuation frames.
#[tokio::test]
async fn other_headers_survive_table_churn() {
    let (client, server) = tokio::io::duplex(1 << 16);
    let mut random = fastrand::Rng::with_seed(7);
    let mut text = |longest: usize| -> String {
        (0..random.usize(1..longest)).map(|_| random.alphanumeric()).collect()
    };
    let values: Vec<_> = (0..40).map(|_| text(400)).chain(["Z".repeat(20_000)]).collect();
    let hosts: Vec<_> = (0..15).map(|_| text(300)).collect();
    let sent: Vec<_> = (0..300)
        .map(|_| (random.choice(&hosts).unwrap().clone(), random.choice(&values).unwrap().clone()))
        .collect();

    let expected = sent.clone();
    let server = tokio::spawn(async move {
        let mut connection = h2::server::handshake(MaskedAuthority::new(server)).await.unwrap();
        for (host, value) in expected {
            let (request, _) = connection.accept().await.unwrap().unwrap();
            assert_eq!(request.uri().host().unwrap(), "x".repeat(host.len()));
            assert_eq!(request.headers()["note"], value);
        }
    });
    let (mut client, connection) = h2::client::handshake(client).await.unwrap();
    tokio::spawn(connection);
    let mut replies = Vec::new();
    for (host, value) in sent {
        let request = http::Request::post(format!("http://{host}/")).header("note", value);
        client = client.ready().await.unwrap();
        replies.push(client.send_request(request.body(()).unwrap(), true).unwrap());
    }
    server.await.unwrap();
}

#[test]
fn long_huffman_codes_count_as_one_byte() {
    // "é" is 0xc3 0xa9, whose codes are 7fff1 (19 bits) and 3fffdd (22 bits).
    let bits: u64 = (0x7fff1 << 22 | 0x3f_ffdd) << 7 | 0x7f;
    let block = [&[0x01, 0x86], &bits.to_be_bytes()[2..]].concat();
    assert_eq!(hpack::Masker::default().mask(&block).unwrap().unwrap(), b"\x01\x02xx");
}

#[test]
fn breaches_of_the_protocol_reach_h2_unchanged() {
    let authority = request(3, b"\x41\x02/a");
    let endless = frame(CONTINUATION, 0, 1, &[0x83; 1000]).repeat(200);
    for breach in [
        request(1, b"\x41\x20short"),
        frame(HEADERS, PADDED | END_HEADERS, 1, &[200, 0x83]),
        frame(HEADERS, END_HEADERS, 1, &[0x83; MAX_FRAME_LEN + 1]),
        [frame(HEADERS, 0, 1, POST), frame(SETTINGS, 0, 0, &[])].concat(),
        [frame(HEADERS, 0, 1, POST), endless].concat(),
    ] {
        let input = [opening(), breach, authority.clone()].concat();
        let mut output = BytesMut::new();
        Filter::new().push(&input, &mut output);
        assert!(output == input);
    }
}

#[test]
fn random_damage_gives_the_same_output_however_it_is_split() {
    let intact = [request(1, b"\x41\x83\x60\x6c\x7f"), frame(0, 0, 1, &[1; 20])].concat().repeat(4);
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut frames = intact.clone();
        for _ in 0..random.usize(0..4) {
            frames[random.usize(..intact.len())] = random.u8(..);
        }
        let input = [opening(), frames].concat();
        let (mut whole, mut split) = (BytesMut::new(), BytesMut::new());
        Filter::new().push(&input, &mut whole);
        let mut filter = Filter::new();
        input.chunks(random.usize(1..12)).for_each(|chunk| filter.push(chunk, &mut split));
        assert_eq!(whole, split);
    }
}

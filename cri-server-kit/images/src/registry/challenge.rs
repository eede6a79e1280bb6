//! Reads `WWW-Authenticate` as registries write it, which is looser than RFC 9110 allows.

/// Values may go unquoted and hold commas, as in `scope=repository:app:pull,push`. So a bare word
/// starts a challenge only if it is one of these.
const SCHEMES: [&str; 5] = ["basic", "bearer", "digest", "negotiate", "ntlm"];

#[derive(Debug, PartialEq)]
pub struct Challenge {
    /// In lower case, like the parameters' names.
    pub scheme: String,
    parameters: Vec<(String, String)>,
}

impl Challenge {
    pub fn parameter(&self, name: &str) -> Option<&str> {
        let found = self.parameters.iter().find(|(key, value)| key == name && !value.is_empty());
        found.map(|(_, value)| value.as_str())
    }
}

/// Never fails: what makes no sense is passed over.
pub fn parse(header: &str) -> Vec<Challenge> {
    let is_separator = |c: char| c == ',' || c.is_whitespace();
    let mut challenges: Vec<Challenge> = Vec::new();
    let mut rest = header;
    loop {
        rest = rest.trim_start_matches(|c| is_separator(c) || c == ';');
        if rest.is_empty() {
            return challenges;
        }
        let (word, after) = split_before(rest, |c| is_separator(c) || c == '=');
        let word = word.to_ascii_lowercase();
        let Some(after) = after.trim_start().strip_prefix('=') else {
            if SCHEMES.contains(&word.as_str()) {
                challenges.push(Challenge { scheme: word, parameters: Vec::new() });
            }
            rest = after;
            continue;
        };
        let value;
        (value, rest) = match after.trim_start().strip_prefix('"') {
            Some(quoted) => unquote(quoted),
            None => {
                let (value, rest) = split_before(after.trim_start(), is_separator);
                (value.to_owned(), rest)
            }
        };
        if let Some(challenge) = challenges.last_mut() {
            challenge.parameters.push((word, value));
        }
    }
}

fn split_before(text: &str, is_end: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(is_end).unwrap_or(text.len()))
}

/// Returns the value and what follows its closing quotation mark.
fn unquote(text: &str) -> (String, &str) {
    let mut value = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => break,
            '\\' => value.extend(characters.next()),
            plain => value.push(plain),
        }
    }
    (value, characters.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_challenge() {
        for header in [
            r#"Bearer realm="https://a.example/t?x=1",service="s",scope="repository:a/b:pull""#,
            r#"Bearer realm="https://a.example/t?x=1",service=s,scope=repository:a/b:pull"#,
            r#"bearer Scope=repository:a/b:pull,push, REALM=https://a.example/t?x=1 service=s"#,
            r#"Bearer realm = "https://a.example/t?x=1" ,, service="\s"; scope="repository:a/b:pull","#,
            r#"Negotiate abc==, Basic realm="a, Bearer", Bearer realm="https://a.example/t?x=1",
               error="é",service="s",scope="repository:a/b:pull"#,
        ] {
            let challenges = parse(header);
            let bearer = challenges.iter().find(|it| it.scheme == "bearer").unwrap();
            let values = ["realm", "service", "scope"].map(|name| bearer.parameter(name).unwrap());
            assert_eq!(values, ["https://a.example/t?x=1", "s", "repository:a/b:pull"], "{header}");
        }
        for header in ["Basic", "Basic realm=Registry Realm", "basic realm="] {
            assert!(matches!(&parse(header)[..], [only] if only.scheme == "basic"), "{header}");
        }
    }

    #[test]
    fn any_text_is_read_to_its_end() {
        let parts = ["Bearer", " ", ",", "=", "\"", "\\", "é", "realm", ";"];
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..5000 {
            let text: String = (0..12).filter_map(|_| random.choice(parts)).collect();
            assert!(parse(&text).len() <= text.matches("Bearer").count(), "{text}");
        }
    }
}

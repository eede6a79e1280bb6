//! List items cut down to what a relist compares.

use prost::DecodeError;
use prost::encoding::{WireType, check_wire_type, decode_key, decode_varint, skip_field};

use crate::error::{Error, ErrorKind, Result};
use crate::id::{ContainerId, SandboxId};
use crate::v1::{Container, ContainerState, PodSandbox, PodSandboxState};

/// The id and state of a sandbox.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SandboxBrief {
    /// Its full id.
    pub id: SandboxId,
    /// Whether it is ready.
    pub state: PodSandboxState,
}

/// The id, sandbox and state of a container.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ContainerBrief {
    /// Its full id.
    pub id: ContainerId,
    /// The full id of its sandbox.
    pub sandbox_id: SandboxId,
    /// The stage of its life.
    pub state: ContainerState,
}

impl SandboxBrief {
    /// A brief with these values.
    pub fn new(id: impl Into<SandboxId>, state: PodSandboxState) -> Self {
        Self { id: id.into(), state }
    }

    /// Reads an encoded reply to `ListPodSandbox` or `StreamPodSandboxes`, skipping all else in it.
    ///
    /// # Errors
    /// [`ErrorKind::MalformedReply`].
    pub fn decode_list(reply: &[u8]) -> Result<Vec<Self>> {
        decode_items(reply, |item| {
            let mut id = "";
            let mut state = 0;
            each_field(item, |number, wire, rest| {
                match number {
                    1 => id = text(wire, rest)?,
                    3 => state = enum_number(wire, rest)?,
                    _ => skip(number, wire, rest)?,
                }
                Ok(())
            })?;
            Ok(Self::new(id, PodSandboxState::from_number(state)))
        })
    }
}

impl ContainerBrief {
    /// A brief with these values.
    pub fn new(
        id: impl Into<ContainerId>,
        sandbox_id: impl Into<SandboxId>,
        state: ContainerState,
    ) -> Self {
        Self { id: id.into(), sandbox_id: sandbox_id.into(), state }
    }

    /// Reads an encoded reply to `ListContainers` or `StreamContainers`, skipping all else in it.
    ///
    /// # Errors
    /// [`ErrorKind::MalformedReply`].
    pub fn decode_list(reply: &[u8]) -> Result<Vec<Self>> {
        decode_items(reply, |item| {
            let mut id = "";
            let mut sandbox_id = "";
            let mut state = 0;
            each_field(item, |number, wire, rest| {
                match number {
                    1 => id = text(wire, rest)?,
                    2 => sandbox_id = text(wire, rest)?,
                    6 => state = enum_number(wire, rest)?,
                    _ => skip(number, wire, rest)?,
                }
                Ok(())
            })?;
            Ok(Self::new(id, sandbox_id, ContainerState::from_number(state)))
        })
    }
}

impl From<&PodSandbox> for SandboxBrief {
    fn from(sandbox: &PodSandbox) -> Self {
        Self::new(&sandbox.id, sandbox.state)
    }
}

impl From<&Container> for ContainerBrief {
    fn from(container: &Container) -> Self {
        Self::new(&container.id, &container.pod_sandbox_id, container.state)
    }
}

#[cold]
fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::MalformedReply, format!("cannot decode the list: {cause}"))
}

fn checked<T>(result: Result<T, DecodeError>) -> Result<T> {
    result.map_err(malformed)
}

/// The `List*` and `Stream*` replies for sandboxes and containers all keep their items in field 1.
fn decode_items<T>(reply: &[u8], decode: impl Fn(&[u8]) -> Result<T>) -> Result<Vec<T>> {
    let mut items = Vec::new();
    each_field(reply, |number, wire, rest| {
        match number {
            1 => items.push(decode(delimited(wire, rest)?)?),
            _ => skip(number, wire, rest)?,
        }
        Ok(())
    })?;
    Ok(items)
}

fn each_field<'a>(
    mut rest: &'a [u8],
    mut take: impl FnMut(u32, WireType, &mut &'a [u8]) -> Result<()>,
) -> Result<()> {
    while !rest.is_empty() {
        let (number, wire) = checked(decode_key(&mut rest))?;
        take(number, wire, &mut rest)?;
    }
    Ok(())
}

#[inline]
fn delimited<'a>(wire: WireType, rest: &mut &'a [u8]) -> Result<&'a [u8]> {
    checked(check_wire_type(WireType::LengthDelimited, wire))?;
    let length = usize::try_from(checked(decode_varint(rest))?).unwrap_or(usize::MAX);
    rest.split_off(..length).ok_or_else(|| malformed("a field runs past the end"))
}

fn text<'a>(wire: WireType, rest: &mut &'a [u8]) -> Result<&'a str> {
    str::from_utf8(delimited(wire, rest)?).map_err(malformed)
}

fn enum_number(wire: WireType, rest: &mut &[u8]) -> Result<i32> {
    checked(check_wire_type(WireType::Varint, wire))?;
    Ok(checked(decode_varint(rest))? as i32)
}

#[inline]
fn skip(number: u32, wire: WireType, rest: &mut &[u8]) -> Result<()> {
    match wire {
        WireType::LengthDelimited => delimited(wire, rest).map(drop),
        _ => checked(skip_field(wire, number, rest, Default::default())),
    }
}

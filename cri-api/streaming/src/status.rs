//! How a command ended, as written on the error stream.

use serde_json::{Value, json};

use crate::error::DecodeError;

/// How an exec or attach ended. On the wire it is a Kubernetes `metav1.Status`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// The command ended with this code. An attach that ends well reports 0.
    Exited(i32),
    /// The command could not run, or its fate is unknown.
    Failed(String),
}

impl Status {
    /// The form of protocols v4 and later. A code outside 0 to 255, which Go clients cannot read,
    /// becomes 255.
    pub fn to_json(&self) -> Vec<u8> {
        let status = match self {
            Self::Exited(0) => json!({"metadata": {}, "status": "Success"}),
            Self::Exited(code) => json!({
                "metadata": {},
                "status": "Failure",
                "message": self.to_text(),
                "reason": "NonZeroExitCode",
                "details": {"causes": [{"reason": "ExitCode", "message": u8::try_from(*code).unwrap_or(u8::MAX).to_string()}]},
            }),
            Self::Failed(_) => {
                json!({"metadata": {}, "status": "Failure", "message": self.to_text(), "reason": "InternalError", "code": 500})
            }
        };
        status.to_string().into_bytes()
    }

    /// The form of protocols before v4: empty for success and for nothing else.
    pub fn to_text(&self) -> String {
        match self {
            Self::Exited(0) => String::new(),
            Self::Exited(code) => format!("command terminated with exit code {code}"),
            Self::Failed(message) if message.is_empty() => "the command failed".to_owned(),
            Self::Failed(message) => message.clone(),
        }
    }

    /// Reads the form of protocols v4 and later.
    ///
    /// # Errors
    ///
    /// If `bytes` is not a whole status. Empty input is an error, not a success.
    pub fn from_json(bytes: &[u8]) -> Result<Self, DecodeError> {
        let status: Value = serde_json::from_slice(bytes)
            .map_err(|error| DecodeError::new(format!("the exit status is not JSON: {error}")))?;
        match status["status"].as_str() {
            Some("Success") => Ok(Self::Exited(0)),
            Some("Failure") if status["reason"] == "NonZeroExitCode" => {
                let mut causes = status["details"]["causes"].as_array().into_iter().flatten();
                let code = causes
                    .find(|cause| cause["reason"] == "ExitCode")
                    .and_then(|cause| cause["message"].as_str()?.parse().ok());
                code.filter(|code| *code != 0)
                    .map(Self::Exited)
                    .ok_or_else(|| DecodeError::new("the exit status names no failing exit code"))
            }
            Some("Failure") => Ok(Self::Failed(
                status["message"].as_str().unwrap_or("the command failed").to_owned(),
            )),
            _ => Err(DecodeError::new("the exit status is neither Success nor Failure")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_exit_code_survives() {
        for code in 0..=255 {
            assert_eq!(
                Status::from_json(&Status::Exited(code).to_json()),
                Ok(Status::Exited(code))
            );
        }
        let failed = Status::Failed("no \"such\"\nfile".into());
        assert_eq!(Status::from_json(&failed.to_json()), Ok(failed));
    }

    #[test]
    fn a_failure_never_reads_as_success() {
        for code in [-1, 256, 512, i32::MIN] {
            assert_eq!(Status::from_json(&Status::Exited(code).to_json()), Ok(Status::Exited(255)));
        }
        assert!(!Status::Failed(String::new()).to_text().is_empty());
        let zero = r#"{"status":"Failure","reason":"NonZeroExitCode","details":{"causes":[{"reason":"ExitCode","message":"0"}]}}"#;
        for bad in [
            "",
            "{}",
            "[]",
            "null",
            r#"{"status":"Succ"#,
            r#"{"status":"Failure","reason":"NonZeroExitCode"}"#,
            zero,
        ] {
            assert!(Status::from_json(bad.as_bytes()).is_err(), "{bad}");
        }
    }
}

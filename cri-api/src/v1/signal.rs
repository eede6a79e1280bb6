//! Between the schema's signals and the operating system's.

use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::error::Error;
use crate::generated::types::Signal;

/// The numbers that runtimes give to SIGRTMIN up to SIGRTMAX. The kernel's range starts at 32, but
/// glibc keeps two for itself.
const LINUX_REAL_TIME: RangeInclusive<i32> = 34..=64;
const REAL_TIME_OFFSET: i32 = Signal::Sigrtmin.number() - *LINUX_REAL_TIME.start();

/// The usual name of each number comes before its aliases.
#[cfg(unix)]
const CLASSIC: &[(Signal, i32)] = &[
    (Signal::Sigabrt, libc::SIGABRT),
    (Signal::Sigalrm, libc::SIGALRM),
    (Signal::Sigbus, libc::SIGBUS),
    (Signal::Sigchld, libc::SIGCHLD),
    (Signal::Sigcld, libc::SIGCHLD),
    (Signal::Sigcont, libc::SIGCONT),
    (Signal::Sigfpe, libc::SIGFPE),
    (Signal::Sighup, libc::SIGHUP),
    (Signal::Sigill, libc::SIGILL),
    (Signal::Sigint, libc::SIGINT),
    (Signal::Sigio, libc::SIGIO),
    (Signal::Sigiot, libc::SIGABRT),
    (Signal::Sigkill, libc::SIGKILL),
    (Signal::Sigpipe, libc::SIGPIPE),
    (Signal::Sigpoll, libc::SIGIO),
    (Signal::Sigprof, libc::SIGPROF),
    #[cfg(target_os = "linux")]
    (Signal::Sigpwr, libc::SIGPWR),
    (Signal::Sigquit, libc::SIGQUIT),
    (Signal::Sigsegv, libc::SIGSEGV),
    #[cfg(all(target_os = "linux", not(any(target_arch = "mips", target_arch = "mips64"))))]
    (Signal::Sigstkflt, libc::SIGSTKFLT),
    (Signal::Sigstop, libc::SIGSTOP),
    (Signal::Sigsys, libc::SIGSYS),
    (Signal::Sigterm, libc::SIGTERM),
    (Signal::Sigtrap, libc::SIGTRAP),
    (Signal::Sigtstp, libc::SIGTSTP),
    (Signal::Sigttin, libc::SIGTTIN),
    (Signal::Sigttou, libc::SIGTTOU),
    (Signal::Sigurg, libc::SIGURG),
    (Signal::Sigusr1, libc::SIGUSR1),
    (Signal::Sigusr2, libc::SIGUSR2),
    (Signal::Sigvtalrm, libc::SIGVTALRM),
    (Signal::Sigwinch, libc::SIGWINCH),
    (Signal::Sigxcpu, libc::SIGXCPU),
    (Signal::Sigxfsz, libc::SIGXFSZ),
];
#[cfg(not(unix))]
const CLASSIC: &[(Signal, i32)] = &[];

fn is_real_time(os_number: &i32) -> bool {
    cfg!(target_os = "linux") && LINUX_REAL_TIME.contains(os_number)
}

impl Signal {
    /// This system's number for the signal. `None` for [`RuntimeDefault`](Self::RuntimeDefault)
    /// and for a signal that the system lacks.
    pub fn to_os(self) -> Option<i32> {
        let classic = CLASSIC.iter().find(|(signal, _)| *signal == self);
        classic
            .map(|&(_, number)| number)
            .or_else(|| self.number().checked_sub(REAL_TIME_OFFSET).filter(is_real_time))
    }

    /// The signal that has this number on this system, under its usual name.
    pub fn from_os(number: i32) -> Option<Self> {
        let classic = CLASSIC.iter().find(|(_, known)| *known == number);
        classic
            .map(|&(signal, _)| signal)
            .or_else(|| is_real_time(&number).then(|| Self::from_number(number + REAL_TIME_OFFSET)))
    }
}

/// Reads a signal as images and pod specs write it: `SIGTERM`, `term`, `15` or `SIGRTMIN+3`.
impl FromStr for Signal {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let name = text.trim().to_ascii_uppercase();
        let signal = match name.parse() {
            Ok(number) => Self::from_os(number),
            Err(_) => {
                let name = name.replace('+', "PLUS").replace('-', "MINUS");
                Self::from_name(&name).or_else(|| Self::from_name(&format!("SIG{name}")))
            }
        };
        signal.ok_or_else(|| Error::invalid_argument(format!("{text:?} is not a signal")))
    }
}

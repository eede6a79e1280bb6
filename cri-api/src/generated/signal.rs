// Generated from proto/ by `cargo run -p cri-codegen`. Do not edit.

use super::*;

/// A signal. The numbers belong to this schema and are not those of any operating system.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Signal {
    /// No signal is chosen, so the runtime decides.
    #[default]
    RuntimeDefault,
    /// Abort.
    Sigabrt,
    /// A wall-clock timer ran out.
    Sigalrm,
    /// Bus error.
    Sigbus,
    /// A child changed state.
    Sigchld,
    /// Another name for SIGCHLD.
    Sigcld,
    /// Continue after a stop.
    Sigcont,
    /// Arithmetic error.
    Sigfpe,
    /// Hang-up.
    Sighup,
    /// Illegal instruction.
    Sigill,
    /// Interrupt, as from Ctrl-C.
    Sigint,
    /// I/O is possible.
    Sigio,
    /// Another name for SIGABRT.
    Sigiot,
    /// Kill. It cannot be caught.
    Sigkill,
    /// Write to a pipe with no reader.
    Sigpipe,
    /// Another name for SIGIO.
    Sigpoll,
    /// The profiling timer ran out.
    Sigprof,
    /// Power failure.
    Sigpwr,
    /// Quit with a core dump.
    Sigquit,
    /// Invalid memory access.
    Sigsegv,
    /// Coprocessor stack fault.
    Sigstkflt,
    /// Suspend. It cannot be caught.
    Sigstop,
    /// Bad system call.
    Sigsys,
    /// A request to end.
    Sigterm,
    /// Breakpoint.
    Sigtrap,
    /// Suspend, as from Ctrl-Z.
    Sigtstp,
    /// A background process read the terminal.
    Sigttin,
    /// A background process wrote to the terminal.
    Sigttou,
    /// Urgent data on a socket.
    Sigurg,
    /// The first signal left to programs.
    Sigusr1,
    /// The second signal left to programs.
    Sigusr2,
    /// The virtual timer ran out.
    Sigvtalrm,
    /// The terminal changed size.
    Sigwinch,
    /// The CPU time limit was passed.
    Sigxcpu,
    /// The file size limit was passed.
    Sigxfsz,
    /// The lowest real-time signal.
    Sigrtmin,
    /// The real-time signal 1 above the lowest.
    SigrtminPlus1,
    /// The real-time signal 2 above the lowest.
    SigrtminPlus2,
    /// The real-time signal 3 above the lowest.
    SigrtminPlus3,
    /// The real-time signal 4 above the lowest.
    SigrtminPlus4,
    /// The real-time signal 5 above the lowest.
    SigrtminPlus5,
    /// The real-time signal 6 above the lowest.
    SigrtminPlus6,
    /// The real-time signal 7 above the lowest.
    SigrtminPlus7,
    /// The real-time signal 8 above the lowest.
    SigrtminPlus8,
    /// The real-time signal 9 above the lowest.
    SigrtminPlus9,
    /// The real-time signal 10 above the lowest.
    SigrtminPlus10,
    /// The real-time signal 11 above the lowest.
    SigrtminPlus11,
    /// The real-time signal 12 above the lowest.
    SigrtminPlus12,
    /// The real-time signal 13 above the lowest.
    SigrtminPlus13,
    /// The real-time signal 14 above the lowest.
    SigrtminPlus14,
    /// The real-time signal 15 above the lowest.
    SigrtminPlus15,
    /// The real-time signal 14 below the highest.
    SigrtmaxMinus14,
    /// The real-time signal 13 below the highest.
    SigrtmaxMinus13,
    /// The real-time signal 12 below the highest.
    SigrtmaxMinus12,
    /// The real-time signal 11 below the highest.
    SigrtmaxMinus11,
    /// The real-time signal 10 below the highest.
    SigrtmaxMinus10,
    /// The real-time signal 9 below the highest.
    SigrtmaxMinus9,
    /// The real-time signal 8 below the highest.
    SigrtmaxMinus8,
    /// The real-time signal 7 below the highest.
    SigrtmaxMinus7,
    /// The real-time signal 6 below the highest.
    SigrtmaxMinus6,
    /// The real-time signal 5 below the highest.
    SigrtmaxMinus5,
    /// The real-time signal 4 below the highest.
    SigrtmaxMinus4,
    /// The real-time signal 3 below the highest.
    SigrtmaxMinus3,
    /// The real-time signal 2 below the highest.
    SigrtmaxMinus2,
    /// The real-time signal 1 below the highest.
    SigrtmaxMinus1,
    /// The highest real-time signal.
    Sigrtmax,
    /// A value from a newer schema. It is sent on unchanged.
    Unrecognized(crate::v1::UnrecognizedValue),
}

enumeration!(Signal "SIGNAL_" {
    0 RuntimeDefault "RUNTIME_DEFAULT",
    1 Sigabrt "SIGABRT",
    2 Sigalrm "SIGALRM",
    3 Sigbus "SIGBUS",
    4 Sigchld "SIGCHLD",
    5 Sigcld "SIGCLD",
    6 Sigcont "SIGCONT",
    7 Sigfpe "SIGFPE",
    8 Sighup "SIGHUP",
    9 Sigill "SIGILL",
    10 Sigint "SIGINT",
    11 Sigio "SIGIO",
    12 Sigiot "SIGIOT",
    13 Sigkill "SIGKILL",
    14 Sigpipe "SIGPIPE",
    15 Sigpoll "SIGPOLL",
    16 Sigprof "SIGPROF",
    17 Sigpwr "SIGPWR",
    18 Sigquit "SIGQUIT",
    19 Sigsegv "SIGSEGV",
    20 Sigstkflt "SIGSTKFLT",
    21 Sigstop "SIGSTOP",
    22 Sigsys "SIGSYS",
    23 Sigterm "SIGTERM",
    24 Sigtrap "SIGTRAP",
    25 Sigtstp "SIGTSTP",
    26 Sigttin "SIGTTIN",
    27 Sigttou "SIGTTOU",
    28 Sigurg "SIGURG",
    29 Sigusr1 "SIGUSR1",
    30 Sigusr2 "SIGUSR2",
    31 Sigvtalrm "SIGVTALRM",
    32 Sigwinch "SIGWINCH",
    33 Sigxcpu "SIGXCPU",
    34 Sigxfsz "SIGXFSZ",
    35 Sigrtmin "SIGRTMIN",
    36 SigrtminPlus1 "SIGRTMINPLUS1",
    37 SigrtminPlus2 "SIGRTMINPLUS2",
    38 SigrtminPlus3 "SIGRTMINPLUS3",
    39 SigrtminPlus4 "SIGRTMINPLUS4",
    40 SigrtminPlus5 "SIGRTMINPLUS5",
    41 SigrtminPlus6 "SIGRTMINPLUS6",
    42 SigrtminPlus7 "SIGRTMINPLUS7",
    43 SigrtminPlus8 "SIGRTMINPLUS8",
    44 SigrtminPlus9 "SIGRTMINPLUS9",
    45 SigrtminPlus10 "SIGRTMINPLUS10",
    46 SigrtminPlus11 "SIGRTMINPLUS11",
    47 SigrtminPlus12 "SIGRTMINPLUS12",
    48 SigrtminPlus13 "SIGRTMINPLUS13",
    49 SigrtminPlus14 "SIGRTMINPLUS14",
    50 SigrtminPlus15 "SIGRTMINPLUS15",
    51 SigrtmaxMinus14 "SIGRTMAXMINUS14",
    52 SigrtmaxMinus13 "SIGRTMAXMINUS13",
    53 SigrtmaxMinus12 "SIGRTMAXMINUS12",
    54 SigrtmaxMinus11 "SIGRTMAXMINUS11",
    55 SigrtmaxMinus10 "SIGRTMAXMINUS10",
    56 SigrtmaxMinus9 "SIGRTMAXMINUS9",
    57 SigrtmaxMinus8 "SIGRTMAXMINUS8",
    58 SigrtmaxMinus7 "SIGRTMAXMINUS7",
    59 SigrtmaxMinus6 "SIGRTMAXMINUS6",
    60 SigrtmaxMinus5 "SIGRTMAXMINUS5",
    61 SigrtmaxMinus4 "SIGRTMAXMINUS4",
    62 SigrtmaxMinus3 "SIGRTMAXMINUS3",
    63 SigrtmaxMinus2 "SIGRTMAXMINUS2",
    64 SigrtmaxMinus1 "SIGRTMAXMINUS1",
    65 Sigrtmax "SIGRTMAX",
});

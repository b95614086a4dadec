"""The signals at which a job saves and stops."""

import signal

#: Windows has no SIGUSR1.
STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGINT", "SIGUSR1")]

//! Active messages and tag matching over pluggable transports.

//! Upload limits, upstream proxies, SOCKS5 and ssh.

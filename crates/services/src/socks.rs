//! SOCKS5, on the proxy port.

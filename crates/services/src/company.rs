//! A company's upstream proxy.

pub struct Company;

// Included once for each MySQL and MariaDB connection.

mod proxies;
mod read_back;
mod rollbacks;
mod types;

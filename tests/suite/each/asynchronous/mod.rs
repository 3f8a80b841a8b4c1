// Included once for each async connection.

mod cancellation;

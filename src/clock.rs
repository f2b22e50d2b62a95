//! Reads the wall clock, which may jump when it is set. Deadlines never go by it.

pub fn unix_now() -> i64 {
    jiff::Timestamp::now().as_second()
}

pub fn unix_now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

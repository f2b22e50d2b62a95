//! The wall clock, which may be stepped. Deadlines never go by it.

pub fn unix_now() -> i64 {
    jiff::Timestamp::now().as_second()
}

pub fn unix_now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

//! Pieces of policy whose bids tell how a request was decided.

/// No device reaches this, so the hot cache never spares the store a request.
pub const OUT_OF_REACH: u64 = 1_000_000;

/// It bids only when the store has counted the bid.
pub fn wary(limit: u64) -> String {
    format!(
        "[caps.wary]\ncount = 'bid'\nlimit = {limit}\nper = 'day'\n\
         [strategies.wary]\nids = {{ tencent = 'wary', bytedance = 1 }}\ncaps = ['wary']\n"
    )
}

/// It bids as its fallback too.
pub fn eager(limit: u64) -> String {
    format!(
        "[caps.eager]\ncount = 'bid'\nlimit = {limit}\nper = 'day'\n\
         [strategies.eager]\nids = {{ tencent = 'eager', bytedance = 2 }}\ncaps = ['eager']\nfallback = 'bid'\n"
    )
}

/// It is decided from memory, by the audience `members`.
pub const MEMBER: &str = "[strategies.member]\nids = { tencent = 'member', bytedance = 3 }\naudience = 'members'\n";

/// It bids on the members of the live audience `today`.
pub fn live(expires: &str) -> String {
    format!(
        "[live.today]\nexpires = '{expires}'\n[strategies.live]\nids = {{ tencent = 'live' }}\naudience = 'today'\n"
    )
}

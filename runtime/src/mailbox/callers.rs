//! The callers that a server has in other processes.

/// The clients of a server, as its launcher and its monitor see them.
pub trait RemoteCallers: Send + Sync {
    /// Whether each remote lane has a client that may send requests.
    fn awake(&self) -> Vec<bool>;
    /// Gives an event to the clients of `lane`.
    fn pass_event(&self, lane: usize, event: &[u8]);
}

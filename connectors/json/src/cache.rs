//! Layouts by the bytes that they were worked out from.

use std::sync::Arc;

use foldhash::HashMap;

use crate::layout::Layout;

const MAX_ENTRIES: usize = 1000;

/// It is emptied when it is full. A layout grows with its key, so the keys' bytes bound both.
#[derive(Clone, Default)]
pub(crate) struct Cache<const MAX_KEY_BYTES: usize> {
    entries: HashMap<Vec<u8>, Arc<Layout>>,
    key_bytes: usize,
}

impl<const MAX_KEY_BYTES: usize> Cache<MAX_KEY_BYTES> {
    pub(crate) fn get(&self, key: &[u8]) -> Option<Arc<Layout>> {
        self.entries.get(key).cloned()
    }

    pub(crate) fn keep(&mut self, key: &[u8], layout: Arc<Layout>) -> Arc<Layout> {
        if self.entries.len() >= MAX_ENTRIES || self.key_bytes + key.len() > MAX_KEY_BYTES {
            self.entries.clear();
            self.key_bytes = 0;
        }
        self.key_bytes += key.len();
        self.entries.insert(key.to_vec(), layout.clone());
        layout
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ever_new_keys_do_not_pile_up() {
        let layout = Arc::new(Layout::bare(None));
        let mut roomy = Cache::<1_000_000>::default();
        let mut tight = Cache::<40>::default();
        for number in 0..5000_u32 {
            roomy.keep(&number.to_le_bytes(), layout.clone());
            tight.keep(&number.to_le_bytes(), layout.clone());
            assert!(roomy.entries.len() <= MAX_ENTRIES && tight.entries.len() <= 10);
            assert!(tight.get(&number.to_le_bytes()).is_some());
        }
    }
}

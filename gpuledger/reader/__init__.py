"""The reader: driver + /proc + kubelet + pods -> one scene -> pure attribution -> ledger -> metrics."""

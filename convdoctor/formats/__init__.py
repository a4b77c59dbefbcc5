"""Storage formats that several hosts share. A host may import these, but never another host."""

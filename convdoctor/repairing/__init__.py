"""Planning a repair on an overlay, holding it to the gate, writing it, and taking it back."""

package console

// Terminal reports whether standard output is a terminal, which must not be given others' bytes through Write.
func (c *Console) Terminal() bool { return c.terminal }

package session

// Shed ends one connection as [Hub.Shutdown] ends them all, so its client is told that the
// server is shutting down, and nothing that is in flight is blamed.
func (c *Conn) Shed(t *Turn) { c.kick(t, errShutdown) }

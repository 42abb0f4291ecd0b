package session

const LinePlaces = singlePlaces

func (c *Conn) Drained() bool { return c.drained() }

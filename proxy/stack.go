package proxy

import "net"

// RemoteAddr is the first call that net/http makes on a connection's goroutine, and so the cheapest
// place to grow its stack to the 16 KiB that a handshake or a request will need. Left to itself it
// doubles three times, from deep inside, for a twentieth of the cost of a request on a new connection.
func (c *conn) RemoteAddr() net.Addr {
	growStack(0)
	return c.Conn.RemoteAddr()
}

//go:noinline
func growStack(i int) byte {
	var frame [12 << 10]byte
	return frame[i] // an index that is not constant keeps the frame from being optimised away
}

package proxy

import (
	"context"
	"io"
	"net"
	"net/http"
	"sync"

	"sluice/internal/delivery"
	"sluice/internal/problem"
)

var badUpgrade = problem.Kind{Code: "bad_upgrade", Status: http.StatusBadGateway, Proxy: "http_upgrade_failed"}

// A farEnd is the API's side of a tunnel or an upgraded connection. Bytes pass only while the
// policy still allows them, and it closes with the caller's connection.
type farEnd struct {
	net.Conn // the caller's, for the addresses and deadlines that goproxy asks for and never uses

	stream  io.ReadWriteCloser
	allowed func() error
	ended   func()
}

// attach makes stream the far end of c. Closing either calls ended, perhaps more than once.
func attach(c *conn, stream io.ReadWriteCloser, allowed func() error, ended func()) *farEnd {
	far := &farEnd{Conn: c, stream: stream, allowed: allowed, ended: ended}
	c.far.Store(far)
	return far
}

func (f *farEnd) Read(p []byte) (int, error) {
	n, err := f.stream.Read(p)
	if err := f.allowed(); err != nil {
		return 0, err
	}
	return n, err
}

func (f *farEnd) Write(p []byte) (int, error) {
	if err := f.allowed(); err != nil {
		return 0, err
	}
	return f.stream.Write(p)
}

func (f *farEnd) Close() error {
	defer f.ended()
	return f.stream.Close()
}

func (f *farEnd) CloseWrite() error { return closeWrite(f.stream) }
func (f *farEnd) CloseRead() error  { return nil } // see conn.CloseRead

// closeWrite tells the peer that nothing more is coming, and keeps listening if the stream can.
func closeWrite(stream io.Closer) error {
	if half, ok := stream.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return stream.Close()
}

// relay copies both ways until both sides have finished or one fails. It is for connections that
// have left goproxy, which relays the others. The caller's bytes are read from in.
func relay(near io.WriteCloser, in io.Reader, far *farEnd) {
	closeBoth := func() { _, _ = far.Close(), near.Close() }
	defer closeBoth()
	pump := func(to io.WriteCloser, from io.Reader) {
		if _, err := io.Copy(to, from); err != nil || closeWrite(to) != nil {
			closeBoth()
		}
	}
	var outbound sync.WaitGroup
	outbound.Go(func() { pump(far, in) })
	pump(near, far)
	outbound.Wait()
}

// upgrade passes on a 101 and relays the connection to its end. It returns the status sent.
func (s *Server) upgrade(w http.ResponseWriter, r *http.Request, req *delivery.Request, resp *http.Response) (int, error) {
	stream, ok := resp.Body.(io.ReadWriteCloser)
	if !ok || req.Header["Upgrade"] == nil {
		p := badUpgrade.New("The API switched protocols, which the request did not ask for.")
		s.writeProblem(w, p)
		return p.Status, p
	}
	keepUpgrade(w.Header(), resp.Header["Upgrade"])
	w.WriteHeader(resp.StatusCode)
	near, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return 0, context.Canceled
	}
	// The trace ends with the close itself, so that it is complete when Shutdown returns.
	far := attach(connOf(r), stream, req.Allowed, func() { req.Trace.End(resp.StatusCode, nil) })
	early := io.LimitReader(buffered, int64(buffered.Reader.Buffered()))
	relay(near, io.MultiReader(early, near), far)
	return resp.StatusCode, nil
}

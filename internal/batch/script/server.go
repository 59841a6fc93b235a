package script

import (
	"errors"
	"net"
	"strconv"
	"syscall"
	"time"
)

func (s *Session) accept() {
	for {
		conn, err := s.listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(100 * time.Millisecond) // out of descriptors, until a job ends
			continue
		}
		go s.serve(conn)
	}
}

// client is the far end of a connection.
type client struct {
	*wire
	// job is nil until it has asked for one.
	job *Job
}

func (s *Session) serve(conn *net.UnixConn) {
	defer conn.Close()
	if !isOwn(conn) {
		return
	}
	done := make(chan struct{})
	defer close(done)
	go func() {
		select {
		case <-s.closed:
			_ = conn.Close() // nothing is buffered
		case <-done:
		}
	}()
	c := &client{wire: newWire(conn)}
	for {
		var r request
		if !c.receive(&r) || len(r.Words) == 0 {
			s.call(func() { s.signal(c, syscall.SIGTERM) })
			return
		}
		s.call(func() { s.handle(c, r) })
	}
}

func (s *Session) call(f func()) {
	select {
	case s.Calls <- f:
	case <-s.closed:
	}
}

// handle trusts the hooks' words as far as it must: a script may call them in any way.
func (s *Session) handle(c *client, r request) {
	verb, args := r.Words[0], append(r.Words[1:], "", "", "")
	parent := s.unitAt(r.Env.Get(stackVariable))
	var at *site
	if number, err := strconv.Atoi(args[0]); err == nil && number >= 0 && number < len(s.sites) {
		at = s.sites[number]
	}
	switch {
	case verb == "signal":
		s.signal(c, r.Signal)
	case verb == "end":
		s.end(s.units[args[0]], r.Words[min(2, len(r.Words)):])
		c.send(reply{Stop: s.stops(r)})
	case s.stops(r):
		c.send(reply{Stop: true})
	case verb == "load":
		c.send(reply{Code: s.texts[args[0]]})
		delete(s.texts, args[0])
	case verb == "eval", verb == "source", verb == "shell":
		c.send(s.load(parent, r))
	case verb == "program":
		c.send(s.program(parent, r))
	case verb == "job":
		s.job(c, parent, r)
	case verb == "trap":
		c.send(reply{})
	case at == nil:
		c.send(reply{Stop: true})
	case verb == "begin":
		s.begin(c, s.newUnit(at, parent, r, args[2:len(args)-3]), r)
	case verb == "value":
		c.send(s.value(s.newUnit(at, parent, r, args[3:max(3, len(args)-3)]), args[1], args[2]))
	case verb == "fork":
		s.pace(c, at, args[1])
	case verb == "look":
		s.depends(&unit{site: at, parent: parent})
		c.send(reply{})
	default:
		c.send(reply{Stop: true})
	}
}

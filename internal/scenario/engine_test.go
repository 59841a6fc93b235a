package scenario

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"
)

// engine stands in for Docker's, as far as the real client needs for run, ps, inspect, stop and kill. A
// container is the image's arguments, run below a shim that is the test's child and not the client's.
// The script's directory gets each container's settings in created.json, and each stop and kill in engine.log.
type engine struct {
	dir       string
	variables []string

	mu         sync.Mutex
	state      string
	containers []*simContainer
}

type simContainer struct {
	id     string
	config struct {
		Cmd, Env       []string
		Labels         map[string]string
		Tty, OpenStdin bool
		HostConfig     struct {
			AutoRemove, Privileged bool
			DeviceRequests         []struct{ DeviceIDs []string }
		}
	}
	client net.Conn
	// process is nil until it starts, and code is set once done is closed.
	process *os.Process
	done    chan struct{}
	code    int
}

// setEngine starts the script's engine if need be, and sets how it answers: "up", "down", "hung", or
// "elsewhere", with PIDs that are not its containers' here.
func setEngine(ts *testscript.TestScript, args []string) {
	s := sessionOf(ts)
	if s.engine == nil {
		s.engine = &engine{dir: ts.MkAbs("."), variables: s.variables}
		dir, err := os.MkdirTemp("", "engine") // a socket's path must be short
		ts.Check(err)
		listener, err := net.Listen("unix", filepath.Join(dir, "sock"))
		ts.Check(err)
		server := &http.Server{Handler: s.engine}
		go func() { _ = server.Serve(listener) }()
		ts.Defer(func() {
			_, _ = server.Close(), os.RemoveAll(dir)
			for _, c := range s.engine.all() {
				s.engine.signal(c, syscall.SIGKILL)
			}
		})
		ts.Setenv("DOCKER_HOST", "unix://"+listener.Addr().String())
		ts.Setenv("DOCKER_CONFIG", dir)
	}
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	s.engine.state = args[0]
}

func (e *engine) is(state string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.state == state
}

// all leaves out those that --rm has removed.
func (e *engine) all() []*simContainer {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(e.containers), func(c *simContainer) bool { return c.config.HostConfig.AutoRemove && c.ended() })
}

func (c *simContainer) ended() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

func (e *engine) signal(c *simContainer, signal syscall.Signal) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if c.process != nil && !c.ended() {
		_ = c.process.Signal(signal)
	}
}

func (e *engine) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for e.is("hung") && r.Context().Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
	if e.is("down") {
		panic(http.ErrAbortHandler)
	}
	w.Header().Set("Api-Version", "1.47")
	_, path, _ := strings.Cut(r.URL.Path, "/containers/")
	id, verb, _ := strings.Cut(path, "/")
	all := e.all()
	switch at := slices.IndexFunc(all, func(c *simContainer) bool { return strings.HasPrefix(c.id, id) }); {
	case path == "": // a ping
	case path == "create":
		body, _ := io.ReadAll(r.Body)
		c := &simContainer{id: fmt.Sprintf("%x", sha256.Sum256(fmt.Append(body, time.Now()))), done: make(chan struct{})}
		_, _ = json.Unmarshal(body, &c.config), os.WriteFile(filepath.Join(e.dir, "created.json"), body, 0o666)
		e.mu.Lock()
		e.containers = append(e.containers, c)
		e.mu.Unlock()
		reply(w, http.StatusCreated, map[string]any{"Id": c.id})
	case path == "json":
		var filters map[string]map[string]bool
		_ = json.Unmarshal([]byte(r.FormValue("filters")), &filters)
		listed := []any{}
		for _, c := range all {
			if len(filters) == 0 || filters["label"]["vramrun.job="+c.config.Labels["vramrun.job"]] {
				listed = append(listed, map[string]any{"Id": c.id})
			}
		}
		reply(w, http.StatusOK, listed)
	case at < 0:
		reply(w, http.StatusNotFound, map[string]any{"message": "No such container: " + id})
	default:
		e.serveContainer(w, r, all[at], verb)
	}
}

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

func (e *engine) serveContainer(w http.ResponseWriter, r *http.Request, c *simContainer, verb string) {
	if verb == "stop" || verb == "kill" {
		log, _ := os.OpenFile(filepath.Join(e.dir, "engine.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
		_, _ = fmt.Fprintln(log, verb, r.URL.RawQuery)
		_ = log.Close()
	}
	switch verb {
	case "json":
		e.mu.Lock()
		state := map[string]any{"Status": "created", "Pid": 0}
		if c.ended() {
			state["Status"] = "exited"
		} else if c.process != nil {
			if state["Status"], state["Pid"] = "running", c.process.Pid; e.state == "elsewhere" {
				state["Pid"] = os.Getpid()
			}
		}
		e.mu.Unlock()
		reply(w, http.StatusOK, map[string]any{"Id": c.id, "State": state})
	case "attach":
		client, _, _ := http.NewResponseController(w).Hijack()
		e.mu.Lock()
		c.client = client
		e.mu.Unlock()
		_, _ = io.WriteString(client, "HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n")
	case "wait":
		_ = http.NewResponseController(w).Flush()
		select {
		case <-c.done:
			_ = json.NewEncoder(w).Encode(map[string]any{"StatusCode": c.code})
		case <-r.Context().Done():
		}
	case "start":
		if err := e.start(c); err != nil {
			reply(w, http.StatusInternalServerError, map[string]any{"message": err.Error()})
		}
	case "stop":
		seconds, _ := strconv.Atoi(r.FormValue("t"))
		e.signal(c, syscall.SIGTERM)
		select {
		case <-c.done:
		case <-time.After(time.Duration(seconds) * time.Second):
			e.signal(c, syscall.SIGKILL)
			<-c.done
		}
	case "kill":
		signal := unix.SignalNum("SIG" + strings.TrimPrefix(r.FormValue("signal"), "SIG"))
		if signal == 0 {
			signal = syscall.SIGKILL
		}
		e.signal(c, signal)
	}
}

// visible is the CUDA_VISIBLE_DEVICES that has the simulator show what CUDA would see in the container.
func (c *simContainer) visible() string {
	variables := map[string]string{}
	for _, entry := range c.config.Env {
		name, value, _ := strings.Cut(entry, "=")
		variables[name] = value
	}
	given := strings.Split(variables["NVIDIA_VISIBLE_DEVICES"], ",")
	for i, request := range c.config.HostConfig.DeviceRequests {
		if i == 0 {
			given = nil
		}
		for _, id := range request.DeviceIDs {
			given = append(given, strings.TrimPrefix(id, "nvidia.com/gpu="))
		}
	}
	if given == nil || c.config.HostConfig.Privileged {
		given = []string{"0", "1"}
	}
	if variables["CUDA_VISIBLE_DEVICES"] == "" {
		return strings.Join(given, ",")
	}
	names := strings.Split(variables["CUDA_VISIBLE_DEVICES"], ",")
	for i, name := range names {
		if n, err := strconv.Atoi(name); err == nil {
			names[i] = append(given, "none")[min(n, len(given))]
		}
	}
	return strings.Join(names, ",")
}

func (e *engine) start(c *simContainer) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	const shim = `exec 4>&2 2>/dev/null; sh -c 'echo $$ >&3; exec "$@" 2>&4 3>&- 4>&-' - "$@"; exit $?`
	cmd := exec.Command("sh", append([]string{"-c", shim, c.id}, c.config.Cmd...)...)
	cmd.Dir, cmd.Env = e.dir, slices.Concat(e.variables, c.config.Env, []string{"CUDA_VISIBLE_DEVICES=" + c.visible()})
	cmd.WaitDelay = 100 * time.Millisecond // for workers that keep its output open
	client := c.client
	if client != nil {
		if cmd.Stdout, cmd.Stderr = (stream{client, 1, c.config.Tty}), (stream{client, 2, c.config.Tty}); c.config.OpenStdin {
			stdin, _ := cmd.StdinPipe() // or Wait would wait for the client's end
			go func() { _, _ = io.Copy(stdin, client); _ = stdin.Close() }()
		}
	}
	told, tell, err := os.Pipe()
	if err != nil {
		return err
	}
	defer told.Close()
	cmd.ExtraFiles = []*os.File{tell}
	err = cmd.Start()
	_ = tell.Close()
	var pid int
	if _, scanErr := fmt.Fscan(told, &pid); err != nil || scanErr != nil {
		return fmt.Errorf("no process: %w, %w", err, scanErr)
	}
	c.process, _ = os.FindProcess(pid)
	go func() {
		_ = cmd.Wait()
		c.code = cmd.ProcessState.ExitCode()
		if close(c.done); client != nil {
			_ = client.Close()
		}
	}()
	return nil
}

// stream frames a container's output, unless that has a terminal. The container outlives a client that has gone.
type stream struct {
	client net.Conn
	number byte
	raw    bool
}

func (s stream) Write(data []byte) (int, error) {
	var frame []byte
	if !s.raw {
		frame = binary.BigEndian.AppendUint32([]byte{s.number, 0, 0, 0}, uint32(len(data)))
	}
	_, _ = s.client.Write(append(frame, data...))
	return len(data), nil
}

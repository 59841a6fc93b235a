package ledger

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"vramrun/internal/fileutil"
)

// A request is a private file, ID.RANDOM.request, that belongs to the job's owner. Only the owner or root can make one.
// The asker keeps it locked, and rings the job's bell. The job takes it by removing its name, and appends the answer.
// The asker withdraws it the same way, so just one of the two succeeds.
const (
	requestSuffix = ".request"
	requestMode   = 0o600
)

// Request is the job's side of one.
type Request struct {
	file *os.File
	body []byte
}

// Asking is the asker's side.
type Asking struct {
	ledger *Ledger
	id     string
	file   *os.File
	size   int64
}

// Ask leaves a request for a job or a batch. It fails with fs.ErrPermission unless this user is its owner or root.
func (l *Ledger) Ask(id string, uid int, question any) (*Asking, error) {
	content, err := withHeader(question)
	if err != nil {
		return nil, err
	}
	file, err := os.OpenFile(l.path(id, "."+NewID()+requestSuffix), os.O_RDWR|os.O_CREATE|os.O_EXCL, requestMode)
	if err != nil {
		return nil, err
	}
	a := &Asking{l, id, file, int64(len(content))}
	if _, err = file.Write(content); err == nil {
		err = errors.Join(file.Chmod(requestMode), file.Chown(uid, -1))
	}
	if err == nil {
		err = setLock(file, unix.F_WRLCK, 0) // last, since only a locked request is read
	}
	if err != nil {
		a.Close()
		return nil, err
	}
	return a, nil
}

// Answered reads the answer if it has come, and otherwise rings for it.
func (a *Asking) Answered(answer any) bool {
	content, _ := io.ReadAll(io.NewSectionReader(a.file, a.size, maxFileSize)) // what is cut short fails its checksum
	if body, _, err := unwrap(content); err == nil && json.Unmarshal(body, answer) == nil {
		return true
	}
	a.ledger.ring(a.id, requestRing)
	return false
}

// Withdraw reports false if the job has taken the request already.
func (a *Asking) Withdraw() bool { return os.Remove(a.file.Name()) == nil }

// Close withdraws a request that has not been taken.
func (a *Asking) Close() {
	a.Withdraw()
	_ = a.file.Close() // nothing is buffered
}

// Requests takes those that the bell has been rung for. Each must be answered. A nil Bell has none.
func (b *Bell) Requests() (requests []*Request) {
	if b == nil || !b.asked.Swap(false) {
		return nil
	}
	dir, names, err := b.ledger.list()
	if err != nil {
		return nil // the asker rings again
	}
	defer func() { _ = dir.Close() }() // read-only
	for _, name := range names {
		if strings.HasPrefix(name, b.id+".") && strings.HasSuffix(name, requestSuffix) {
			if request := take(int(dir.Fd()), name); request != nil {
				requests = append(requests, request)
			}
		}
	}
	return requests
}

func take(dir int, name string) *Request {
	fd, stat, err := fileutil.OpenRegular(dir, name, unix.O_RDWR|unix.O_APPEND)
	if err != nil {
		return nil
	}
	r := &Request{file: os.NewFile(uintptr(fd), name)}
	if int(stat.Uid) == os.Geteuid() && stat.Mode&^unix.S_IFMT == requestMode && stat.Nlink == 1 && locked(fd) {
		content, _ := io.ReadAll(r.file) // what is cut short fails its checksum
		if r.body, _, err = unwrap(content); err == nil && unix.Unlinkat(dir, name, 0) == nil {
			return r
		}
	}
	_ = r.file.Close() // nothing was written
	return nil
}

// Read decodes the question.
func (r *Request) Read(question any) error { return json.Unmarshal(r.body, question) }

// Answer ends the request. If the answer cannot be written, the asker waits until the job starts or ends.
func (r *Request) Answer(answer any) {
	content, _ := withHeader(answer)
	_, _ = r.file.Write(content)
	_ = r.file.Close()
}

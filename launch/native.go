package launch

// #include <stdlib.h>
// #include "native.h"
import "C"

import (
	"slices"
	"syscall"
	"unsafe"
)

func raise(sig syscall.Signal) { C.launch_raise(C.int(sig)) }

// inheritedHarmless reports whether our parent made a signal harmless, as nohup does HUP.
func inheritedHarmless(sig syscall.Signal) bool {
	return (C.launch_inherited.ignored|C.launch_inherited.blocked)>>(sig-1)&1 != 0
}

func inheritedDescriptors() (fds []int) {
	for _, fd := range unsafe.Slice(C.launch_inherited.fds, C.launch_inherited.nfds) {
		fds = append(fds, int(fd))
	}
	return fds
}

// forkExec starts c in a session of its own, with these descriptors as 0, 1 and so on.
// Unless it is detached, it is killed when the calling thread ends.
func forkExec(c Command, detached bool, descriptors []int) (pid int, err error) {
	path, argv, envp := cStrings([]string{c.Path}), cStrings(c.Args), cStrings(c.Env)
	defer func() {
		for _, s := range slices.Concat(path, argv, envp) {
			C.free(unsafe.Pointer(s))
		}
	}()

	fds := make([]C.int, len(descriptors))
	for i, fd := range descriptors {
		fds[i] = C.int(fd)
	}
	result := C.launch_spawn(path[0], &argv[0], &envp[0], C.bool(detached), unsafe.SliceData(fds), C.int(len(fds)))
	if result < 0 {
		return 0, syscall.Errno(-result)
	}
	return int(result), nil
}

// cStrings returns a NULL-terminated vector whose strings the caller frees.
func cStrings(words []string) []*C.char {
	vector := make([]*C.char, len(words)+1)
	for i, word := range words {
		vector[i] = C.CString(word)
	}
	return vector
}

package proc

import (
	"fmt"
	"os/user"
	"strconv"
)

// UserName returns the login name for uid, or else the number.
func UserName(uid int) string {
	if account, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		return account.Username
	}
	return "uid " + strconv.Itoa(uid)
}

// Describe names a process as far as it can be seen: "pid 4242 (python, alice)".
func Describe(pid int) string {
	info, statErr := Stat(pid)
	uid, ownerErr := Owner(pid)
	if statErr != nil || ownerErr != nil {
		return fmt.Sprintf("pid %d", pid)
	}
	return fmt.Sprintf("pid %d (%s, %s)", pid, info.Name, UserName(uid))
}

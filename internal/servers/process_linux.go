package servers

import "syscall"

// A group of its own keeps Ctrl-C for the parent; the death signal covers a parent that is killed.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

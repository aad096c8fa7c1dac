//go:build !linux

package servers

import "syscall"

// With no death signal here, children stay in the parent's group and end with its terminal.
func childAttributes() *syscall.SysProcAttr { return nil }

package servers

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"
)

const startTimeout = 2 * time.Minute

// Ports are tried in turn from a random start, so that one is not handed out twice before it is used.
var (
	firstPort  = rand.Uint64N(1 << 32)
	portsTried atomic.Uint64
)

// Process is a child process with a folder of its own. It can be killed and started again.
type Process struct {
	Dir  string
	Addr string
	// Env is added to this process's environment.
	Env []string

	command []string
	ready   func(context.Context) error
	cmd     *exec.Cmd
	exited  chan struct{}
}

// Usage is what a process has used so far.
type Usage struct {
	CPU           time.Duration
	PeakMegabytes float64
}

// NewProcess reserves a folder and a loopback address.
func NewProcess(name string) (*Process, error) {
	addr, err := FreeAddr()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "freshet-"+name+"-")
	return &Process{Dir: dir, Addr: addr}, err
}

// FreeAddr returns a loopback address that nothing listens on. Its port lies below the range of
// outgoing connections, which could otherwise take it while a server restarts.
func FreeAddr() (addr string, err error) {
	for range 100 {
		var listener net.Listener
		addr = "127.0.0.1:" + strconv.FormatUint(10000+(firstPort+portsTried.Add(1))%22000, 10)
		listener, err = net.Listen("tcp", addr)
		if err == nil {
			return addr, listener.Close()
		}
	}
	return "", fmt.Errorf("find a free port: %w", err)
}

// Port is the port of Addr.
func (p *Process) Port() string {
	_, port, _ := net.SplitHostPort(p.Addr)
	return port
}

// Launch starts the command and waits until ready succeeds. If that fails, nothing is left behind.
func (p *Process) Launch(ctx context.Context, ready func(context.Context) error, command ...string) error {
	p.command, p.ready = command, ready
	err := p.Start(ctx)
	if err != nil {
		p.Close()
	}
	return err
}

// Start runs the launched command again, on the same folder and address.
func (p *Process) Start(ctx context.Context) error {
	output, err := os.OpenFile(filepath.Join(p.Dir, "output"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer output.Close()
	cmd := exec.Command(p.command[0], p.command[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = p.Dir, append(os.Environ(), p.Env...), output, output
	cmd.SysProcAttr = childAttributes()
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	p.cmd, p.exited = cmd, exited
	go func() { _ = cmd.Wait(); close(exited) }()

	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		err = p.ready(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-time.After(25 * time.Millisecond):
			continue
		case <-exited:
			err = errors.New(cmd.ProcessState.String())
		case <-ctx.Done():
		}
		return fmt.Errorf("start %s: %w\n%s", filepath.Base(cmd.Path), err, tail([]byte(p.Output())))
	}
}

// Listening succeeds once the process accepts connections.
func (p *Process) Listening(ctx context.Context) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", p.Addr)
	if err != nil {
		return err
	}
	return conn.Close()
}

// Output is all that the process has printed.
func (p *Process) Output() string {
	output, _ := os.ReadFile(filepath.Join(p.Dir, "output"))
	return string(output)
}

// PID is the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal without waiting for its effect.
func (p *Process) Signal(signal syscall.Signal) {
	_ = p.cmd.Process.Signal(signal) // fails only if it has exited
}

// Suspend freezes processes until resume is called.
func Suspend(processes ...*Process) (resume func()) {
	signal := func(signal syscall.Signal) {
		for _, p := range processes {
			p.Signal(signal)
		}
	}
	signal(syscall.SIGSTOP)
	return func() { signal(syscall.SIGCONT) }
}

// Stop sends a signal and returns the exit status once the process has ended.
func (p *Process) Stop(signal syscall.Signal) int {
	p.Signal(signal)
	<-p.exited
	return p.cmd.ProcessState.ExitCode()
}

// Close kills the process and removes its folder.
func (p *Process) Close() {
	if p.cmd != nil {
		p.Stop(syscall.SIGKILL)
	}
	_ = os.RemoveAll(p.Dir)
}

// Package servers installs, starts and stops throwaway MySQL, Redis and Kafka servers on loopback,
// for the demo, the tests and the benchmarks.
package servers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// The pinned versions.
const (
	MySQLVersion  = "8.4.2"
	RedisVersion  = "8.8.0"
	ValkeyVersion = "9.1.0"
	KafkaVersion  = "4.3.1"
)

// Installer finds server programs, installing them into the user's cache folder on first use.
type Installer struct {
	Progress io.Writer
	// AllowPath accepts any version on PATH where the pinned one cannot be installed.
	AllowPath bool
}

// Program returns the path of a program from a pinned conda-forge package such as "redis-server=8.8.0".
func (in Installer) Program(ctx context.Context, name, pkg, version string) (string, error) {
	dir, err := in.once(ctx, pkg+"-"+version, func(dir string) error {
		if _, err := exec.LookPath("micromamba"); err != nil {
			return errors.New("micromamba is not on PATH; get it as https://mamba.readthedocs.io describes under Installation")
		}
		return in.showing(exec.CommandContext(ctx, "micromamba", "create", "--yes", "--quiet", "--no-rc", "--root-prefix",
			filepath.Join(dir, "..", "mamba"),
			"--prefix", dir, "--override-channels", "--channel", "conda-forge", pkg+"="+version))
	})
	if err == nil {
		return filepath.Join(dir, "bin", name), nil
	}
	if path, pathErr := exec.LookPath(name); in.AllowPath && pathErr == nil {
		return path, nil
	}
	return "", err
}

// once runs install for a folder of the cache, unless some process has already finished it.
func (in Installer) once(ctx context.Context, name string, install func(dir string) error) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "freshet", name)
	if err := os.MkdirAll(filepath.Dir(dir), 0o750); err != nil {
		return "", err
	}
	lock := flock.New(dir + ".lock")
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return "", err
	}
	defer lock.Close()

	finished := filepath.Join(dir, ".installed")
	if _, err := os.Stat(finished); err == nil {
		return dir, nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	fmt.Fprintf(in.Progress, "Installing %s into %s\n", name, filepath.Dir(dir))
	if err := install(dir); err != nil {
		return "", fmt.Errorf("install %s: %w", name, err)
	}
	return dir, os.WriteFile(finished, nil, 0o600)
}

// showing runs a slow command, and prints a dot a second meanwhile.
func (in Installer) showing(cmd *exec.Cmd) error {
	finished := make(chan error)
	go func() { finished <- finish(cmd) }()
	defer fmt.Fprintln(in.Progress)
	for tick := time.Tick(time.Second); ; {
		fmt.Fprint(in.Progress, ".")
		select {
		case <-tick:
		case err := <-finished:
			return err
		}
	}
}

func run(ctx context.Context, program string, args ...string) error {
	return finish(exec.CommandContext(ctx, program, args...))
}

func finish(cmd *exec.Cmd) error {
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", filepath.Base(cmd.Path), err, tail(output))
	}
	return nil
}

func tail(output []byte) []byte {
	return output[max(0, len(output)-2000):]
}

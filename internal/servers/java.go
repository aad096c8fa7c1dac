package servers

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
)

const oldestJava = 17

// Java returns the program, and the class path of a Maven project's dependencies.
func (in Installer) Java(ctx context.Context, name string, pom []byte) (java, jars string, err error) {
	java, err = in.java(ctx)
	if err == nil {
		jars, err = in.jars(ctx, name, pom)
	}
	return java, jars, err
}

func (in Installer) java(ctx context.Context) (string, error) {
	banner, _ := exec.CommandContext(ctx, "java", "--version").Output()
	if major, _ := strconv.Atoi(string(regexp.MustCompile(`\d+`).Find(banner))); major >= oldestJava {
		return exec.LookPath("java")
	}
	in.AllowPath = false
	return in.Program(ctx, "java", "openjdk", strconv.Itoa(oldestJava))
}

func (in Installer) jars(ctx context.Context, name string, project []byte) (string, error) {
	dir, err := in.once(ctx, name, func(dir string) error {
		if err := os.Mkdir(dir, 0o750); err != nil {
			return err
		}
		pom := filepath.Join(dir, "pom.xml")
		if err := os.WriteFile(pom, project, 0o600); err != nil {
			return err
		}
		maven, err := in.maven(ctx)
		if err != nil {
			return err
		}
		maven.Args = append(maven.Args, "--batch-mode", "--quiet", "--file", pom, "-Dkafka.version="+KafkaVersion,
			"-Dmaven.repo.local="+filepath.Join(dir, "..", "maven"), "-DoutputDirectory=libs", "-DincludeScope=runtime",
			"org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies")
		return in.showing(maven)
	})
	return filepath.Join(dir, "libs", "*"), err
}

func (in Installer) maven(ctx context.Context) (*exec.Cmd, error) {
	if path, err := exec.LookPath("mvn"); err == nil {
		return exec.CommandContext(ctx, path), nil
	}
	path, err := in.Program(ctx, "mvn", "maven", "3.9")
	if err != nil {
		return nil, err
	}
	// Activation points Maven at the Java that came with it.
	return exec.CommandContext(ctx, "micromamba", "run", "--prefix", filepath.Join(path, "..", ".."), "mvn"), nil
}

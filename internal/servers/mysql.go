package servers

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/go-sql-driver/mysql"
)

// MariaDB as a version selects the system's MariaDB in place of a pinned MySQL.
const MariaDB = "mariadb"

// MySQL is a MySQL or MariaDB server whose root account has no password.
type MySQL struct {
	*Process
	Root    *sql.DB
	Version string
	MariaDB bool
}

// StartMySQL starts an empty server with the binlog settings that Freshet needs, then the flags.
func (in Installer) StartMySQL(ctx context.Context, version string, flags ...string) (*MySQL, error) {
	program, err := in.mysqld(ctx, version)
	if err != nil {
		return nil, err
	}
	banner, err := exec.CommandContext(ctx, program, "--no-defaults", "--version").Output()
	if err != nil {
		return nil, fmt.Errorf("run %s: %w", program, err)
	}
	process, err := NewProcess("mysql")
	if err != nil {
		return nil, err
	}
	server := &MySQL{Process: process, MariaDB: strings.Contains(string(banner), "MariaDB")}

	data := filepath.Join(process.Dir, "data")
	command := append(append([]string{program}, baseFlags(data, process.Dir)...),
		"--bind-address=127.0.0.1", "--port="+process.Port(), "--socket=socket", "--skip-name-resolve",
		"--server-id="+process.Port(), "--log-bin=binlog", "--relay-log=relay", "--binlog-row-metadata=FULL",
		"--character-set-server=utf8mb4", "--max-connections=1000", "--max-allowed-packet=1G",
		"--sync-binlog=0", "--innodb-flush-log-at-trx-commit=2", "--innodb-buffer-pool-size=512M")
	if server.MariaDB {
		command = append(command, "--binlog-format=ROW", "--gtid-strict-mode=ON", "--log-slave-updates=ON")
		err = run(ctx, "mariadb-install-db", append(baseFlags(data, process.Dir), "--auth-root-authentication-method=normal",
			"--skip-test-db")...)
	} else {
		command = append(command, "--mysqlx=OFF", "--gtid-mode=ON", "--enforce-gtid-consistency=ON")
		err = in.copyEmptyData(ctx, program, banner, data)
	}
	if err == nil {
		server.Root, err = server.Open("")
	}
	if err != nil {
		process.Close()
		return nil, err
	}
	ready := func(ctx context.Context) error {
		return server.Root.QueryRowContext(ctx, "SELECT VERSION()").Scan(&server.Version)
	}
	if err := process.Launch(ctx, ready, append(command, flags...)...); err != nil {
		return nil, err
	}
	return server, nil
}

func baseFlags(data, scratch string) []string {
	flags := []string{"--no-defaults", "--datadir=" + data, "--tmpdir=" + scratch}
	if os.Geteuid() == 0 {
		flags = append(flags, "--user=root")
	}
	return flags
}

// copyEmptyData saves the seconds that MySQL takes to initialise, after the first time.
func (in Installer) copyEmptyData(ctx context.Context, program string, banner []byte, to string) error {
	dir, err := in.once(ctx, fmt.Sprintf("mysql-data-%08x", crc32.ChecksumIEEE(banner)), func(dir string) error {
		setup, data := filepath.Join(dir, "setup.sql"), filepath.Join(dir, "data")
		if err := os.Mkdir(dir, 0o750); err != nil {
			return err
		}
		if err := os.WriteFile(setup, []byte("CREATE USER root@'127.0.0.1';\nGRANT ALL ON *.* TO root@'127.0.0.1' WITH GRANT OPTION;\n"),
			0o600); err != nil {
			return err
		}
		if err := run(ctx, program, append(baseFlags(data, dir), "--initialize-insecure", "--init-file="+setup)...); err != nil {
			return err
		}
		return os.Remove(filepath.Join(data, "auto.cnf")) // so that each copy makes its own server UUID
	})
	if err != nil {
		return err
	}
	return os.CopyFS(to, os.DirFS(filepath.Join(dir, "data")))
}

func (in Installer) mysqld(ctx context.Context, version string) (string, error) {
	if version != MariaDB {
		return in.Program(ctx, "mysqld", "mysql-server", version)
	}
	for _, name := range []string{"mariadbd", "/usr/sbin/mariadbd"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("MariaDB is not installed; on Debian, run: sudo apt-get install mariadb-server")
}

// Open connects as root to a database, allowing several statements in one call.
func (m *MySQL) Open(database string) (*sql.DB, error) {
	cfg := mysql.NewConfig()
	cfg.User, cfg.Net, cfg.Addr, cfg.DBName = "root", "tcp", m.Addr, database
	cfg.MultiStatements, cfg.InterpolateParams, cfg.MaxAllowedPacket = true, true, 1<<30
	cfg.Logger = log.New(io.Discard, "", 0)
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		return nil, err
	}
	db := sql.OpenDB(connector)
	db.SetMaxIdleConns(64)
	return db, nil
}

// CreateDatabase makes a database, and an account of the same name with only the grants that
// Freshet needs. It returns a root connection to that database.
func (m *MySQL) CreateDatabase(ctx context.Context, name, password string) (*sql.DB, error) {
	_, err := m.Root.ExecContext(ctx, fmt.Sprintf(`CREATE DATABASE %[1]s; CREATE USER %[1]s IDENTIFIED BY ?;
		GRANT SELECT ON %[1]s.* TO %[1]s; GRANT REPLICATION CLIENT, REPLICATION SLAVE ON *.* TO %[1]s`, name), password)
	if err != nil {
		return nil, err
	}
	return m.Open(name)
}

// Close stops the server and deletes its data.
func (m *MySQL) Close() {
	_ = m.Root.Close()
	m.Process.Close()
}

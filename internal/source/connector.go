package source

import (
	"context"
	"crypto/tls"
	"database/sql/driver"
	"net"
	"strings"

	"github.com/go-sql-driver/mysql"

	"freshet/internal/config"
)

type connector struct {
	driver.Connector
	settings *mysql.Config
	setup    string
}

func newConnector(dsn string, cfg *config.Config) (*connector, error) {
	written, err := mysql.ParseDSN(dsn)
	if err != nil {
		return nil, err
	}
	settings, err := wayToServer(written)
	if err != nil {
		return nil, err
	}
	settings.MultiStatements = true
	settings.InterpolateParams = true // a statement with arguments is then one round trip
	settings.Logger = &mysql.NopLogger{}
	if cfg.MySQL.TLS != nil {
		settings.TLS = verifying(cfg.MySQL.TLS.Loaded, settings.Addr)
		settings.AllowFallbackToPlaintext = false
	}
	var ignored []string
	settings.Params, ignored = splitParameters(written.Params)
	inner, err := mysql.NewConnector(settings)
	return &connector{inner, settings, sessionSetup(cfg.Loads.Timeout, ignored)}, err
}

// wayToServer takes from a DSN only how to reach the server and log in. The driver's other options change how values are read or sent.
func wayToServer(written *mysql.Config) (*mysql.Config, error) {
	settings := mysql.NewConfig()
	settings.Net = written.Net
	settings.Addr = written.Addr
	settings.DBName = written.DBName
	settings.User = written.User
	settings.Passwd = written.Passwd
	settings.TLS = written.TLS
	settings.ServerPubKey = written.ServerPubKey
	settings.AllowFallbackToPlaintext = written.AllowFallbackToPlaintext
	settings.AllowCleartextPasswords = written.AllowCleartextPasswords
	settings.AllowNativePasswords = written.AllowNativePasswords
	settings.AllowOldPasswords = written.AllowOldPasswords
	settings.ConnectionAttributes = written.ConnectionAttributes
	settings.RejectReadOnly = written.RejectReadOnly
	settings.Timeout = written.Timeout
	settings.ReadTimeout = written.ReadTimeout
	settings.WriteTimeout = written.WriteTimeout
	compress := strings.Contains(written.FormatDSN(), "compress=true") // the driver shows this option in no other way
	return settings, settings.Apply(mysql.EnableCompression(compress))
}

func verifying(base *tls.Config, addr string) *tls.Config {
	own := base.Clone()
	if own.ServerName == "" {
		own.ServerName, _, _ = net.SplitHostPort(addr)
	}
	return own
}

func (c *connector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := conn.(driver.ExecerContext).ExecContext(ctx, c.setup, nil); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

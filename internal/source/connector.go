package source

import (
	"context"
	"crypto/tls"
	"database/sql/driver"
	"fmt"
	"net"

	"github.com/go-sql-driver/mysql"

	"freshet/internal/config"
)

// runExpression names one run of one server process. MariaDB skips the first comment, MySQL the second.
const runExpression = "CONCAT_WS('/', /*!80000 @@server_uuid, */ /*M! @@server_id, @@hostname, @@port, */ (UUID_SHORT() >> 24) & 0xffffffff)"

// sessionSetup pins every setting that could change what a SELECT returns. The time limit makes the
// server, too, give up on a load that Freshet has given up on.
const sessionSetup = `SET NAMES utf8mb4; SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ;
SET autocommit = 1, time_zone = '+00:00', sql_mode = 'ALLOW_INVALID_DATES,ONLY_FULL_GROUP_BY', sql_auto_is_null = 0,
sql_select_limit = 18446744073709551615, sql_big_selects = 1, sql_quote_show_create = 1, max_sort_length = 16384,
/*!80000 max_execution_time = %d, */ /*M! max_statement_time = %f, */ @freshet_run = ` + runExpression

type connector struct {
	driver.Connector
	settings *mysql.Config
	setup    string
}

func newConnector(dsn string, cfg *config.Config) (*connector, error) {
	settings, err := mysql.ParseDSN(dsn)
	if err != nil {
		return nil, err
	}
	settings.MultiStatements, settings.ParseTime, settings.ColumnsWithAlias, settings.Logger = true, false, false, &mysql.NopLogger{}
	settings.InterpolateParams, settings.Collation = true, "" // a statement with arguments is then one round trip
	if cfg.MySQL.TLS != nil {
		settings.TLS, settings.AllowFallbackToPlaintext = verifying(cfg.MySQL.TLS.Loaded, settings.Addr), false
	}
	inner, err := mysql.NewConnector(settings)
	timeout := cfg.Loads.Timeout
	return &connector{inner, settings, fmt.Sprintf(sessionSetup, timeout.Milliseconds(), timeout.Seconds())}, err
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

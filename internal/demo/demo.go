// Package demo runs the shop on throwaway servers.
package demo

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/sync/errgroup"

	"freshet/internal/config"
	"freshet/internal/servers"
	"freshet/internal/service"
	"freshet/internal/shop"
)

var size = shop.Size{Users: 1000, OrdersEach: 30, Merchants: 500}

// demo is what has been started.
type demo struct {
	progress io.Writer
	mysql    *servers.MySQL
	redis    *servers.Redis
	kafka    *servers.Kafka
	shop     *sql.DB
	// client is MySQL's command-line client, and file the configuration with its variables filled in.
	client, file string
}

// Run returns when ctx ends, and leaves nothing behind.
func Run(ctx context.Context, out, progress io.Writer, log *slog.Logger) error {
	d := &demo{progress: progress}
	defer d.close()
	if err := d.startServers(ctx); err != nil {
		return err
	}
	cfg, err := d.configure()
	if err != nil {
		return err
	}
	freshet, err := service.New(cfg, log)
	if err != nil {
		return err
	}
	defer freshet.Close()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return freshet.Run(ctx, service.Roles) })
	group.Go(func() error {
		if awaitReady(ctx, cfg.Admin.Listen) == nil {
			d.suggest(out, cfg)
			makeTraffic(ctx, d.shop, cfg.API.Listen)
		}
		return nil
	})
	return group.Wait()
}

func (d *demo) startServers(ctx context.Context) (err error) {
	installer := servers.Installer{Progress: d.progress, AllowPath: true}
	d.redis, err = installer.StartRedis(ctx, servers.RedisSetup{})
	if err != nil {
		return err
	}
	fmt.Fprintf(d.progress, "Redis %s is at %s. Starting MySQL.\n", d.redis.Version, d.redis.Addr)
	d.mysql, err = installer.StartMySQL(ctx, servers.MySQLVersion)
	if err != nil {
		return err
	}
	d.client, err = installer.Program(ctx, "mysql", "mysql-client", servers.MySQLVersion)
	if err != nil {
		d.client = "mysql"
	}
	fmt.Fprintf(d.progress, "MySQL %s is at %s. Loading the shop, and starting Kafka.\n", d.mysql.Version, d.mysql.Addr)
	d.shop, err = d.mysql.CreateDatabase(ctx, "shop", "demo")
	if err != nil {
		return err
	}
	if err := shop.Create(ctx, d.shop, size); err != nil {
		return err
	}
	if _, err := d.shop.ExecContext(ctx, "INSERT INTO sales (id, total, started, per_user_limit) VALUES (1, 100, TRUE, 2)"); err != nil {
		return err
	}
	d.kafka, err = installer.StartKafka(ctx)
	if err == nil {
		fmt.Fprintf(d.progress, "Kafka %s is at %s. Starting Freshet.\n", d.kafka.Version, d.kafka.Addr)
	} else if ctx.Err() == nil {
		fmt.Fprintf(d.progress, "Kafka cannot be had, so the demo runs on the in-process log: %v\n", err)
	}
	return ctx.Err()
}

func (d *demo) configure() (*config.Config, error) {
	text, broker := shop.Config, ""
	if d.kafka == nil {
		text = regexp.MustCompile(`(?m)^kafka:.*\n(  .*\n)+`).ReplaceAllString(text, "")
	} else {
		broker = d.kafka.Addr
	}
	database := "@tcp(" + d.mysql.Addr + ")/shop"
	settings := []string{
		"${MYSQL_DSN}", "shop:demo" + database, "${MYSQL_SALES_DSN}", "root" + database, "${REDIS_URL}", d.redis.URL(), "${KAFKA_BROKER}",
		broker,
	}
	for _, usual := range []string{"127.0.0.1:8080", "127.0.0.1:8081"} {
		if probe, err := net.Listen("tcp", usual); err == nil {
			_ = probe.Close()
			continue
		}
		free, err := servers.FreeAddr()
		if err != nil {
			return nil, err
		}
		settings = append(settings, usual, free)
	}
	d.file = filepath.Join(d.redis.Dir, "freshet.yaml")
	if err := os.WriteFile(d.file, []byte(strings.NewReplacer(settings...).Replace(text)), 0o600); err != nil {
		return nil, err
	}
	return config.Load(d.file)
}

func (d *demo) suggest(out io.Writer, cfg *config.Config) {
	program, err := os.Executable()
	if err != nil {
		program = "freshet"
	}
	api := "http://" + cfg.API.Listen + "/v1/views"
	fmt.Fprintf(out, `
Freshet is running, under live traffic. In another terminal:

  # Read user 1's newest order twice: Cache-Status says fwd=miss, then hit.
  curl -i '%[1]s/orders/1?limit=1'

  # Change it in MySQL, then read again: the hit has the change.
  %[2]s -h 127.0.0.1 -P %[3]s -u root shop -e "UPDATE orders SET note = 'hello' WHERE user_id = 1"

  # A merchant's contracts by name, a merchant with none, and a computed balance.
  curl -i '%[1]s/contracts?by=name&value=Acme&where=status.eq.signed'
  curl -i '%[1]s/contracts/M4'
  curl -i '%[1]s/spend/1'

  # Plant drift with a write that skips the binlog. Reads now differ from MySQL, until repair finds it.
  %[2]s -h 127.0.0.1 -P %[3]s -u root shop -e "SET sql_log_bin = 0; UPDATE orders SET note = 'unlogged' WHERE id = %[5]d"
  %[6]s repair -c %[7]s

  # A flash sale of 100 items, two for each user. Reserve one, and see the stock.
  curl -i '%[8]s/reservations' -H 'Idempotency-Key: first' -d '{"user_id":"u1","quantity":1}'
  curl -i '%[8]s'

  # Watch it work. The dashboard is at http://%[4]s/
  %[6]s status -c %[7]s
  %[6]s explain -c %[7]s orders 1
`, api, d.client, d.mysql.Port(), cfg.Admin.Listen, size.Users*(size.OrdersEach-1)+1, program, d.file,
		"http://"+cfg.API.Listen+"/v1/sales/1")
	fmt.Fprintf(out, "  %s tail -c %s --view orders\n", program, d.file)
	fmt.Fprintln(out, "\nCtrl-C stops the servers and deletes their data.")
}

func (d *demo) close() {
	if d.shop != nil {
		_ = d.shop.Close()
	}
	if d.kafka != nil {
		d.kafka.Close()
	}
	if d.mysql != nil {
		d.mysql.Close()
	}
	if d.redis != nil {
		d.redis.Close()
	}
}

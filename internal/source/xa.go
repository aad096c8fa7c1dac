package source

import (
	"context"
	"fmt"
	"strconv"
)

// PreparedXA lists the XA transactions whose outcome does not show yet, named as the binlog names them.
func (s *Source) PreparedXA(ctx context.Context) (xids []string, err error) {
	err = s.query(ctx, []string{"XA RECOVER"}, func(results *script) {
		for _, row := range results.all() {
			name := row.get("data")
			length, _ := strconv.Atoi(row.get("gtrid_length"))
			length = min(length, len(name))
			xids = append(xids, fmt.Sprintf("X'%x',X'%x',%s", name[:length], name[length:], row.get("formatID")))
		}
	})
	return xids, err
}

package position

import (
	"fmt"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// Set is a GTID set of either flavour.
type Set = mysql.GTIDSet

// ParseSet reads a set as the server of that flavour prints it.
func ParseSet(flavor, text string) (Set, error) {
	set, err := mysql.ParseGTIDSet(flavor, text)
	if err != nil {
		return nil, fmt.Errorf("read GTID set %q: %w", text, err)
	}
	return set, nil
}

// Of returns a set's position, or Max if it is higher. On MariaDB it sums the domains' sequence numbers.
func Of(set Set) Position {
	var total uint64
	add := func(count uint64) { total = min(total+min(count, uint64(Max)), uint64(Max)) }
	switch set := set.(type) {
	case *mysql.MysqlGTIDSet:
		for _, tags := range *set {
			for _, intervals := range tags {
				for _, interval := range intervals {
					add(uint64(interval.Stop - interval.Start))
				}
			}
		}
	case *mysql.MariadbGTIDSet:
		for _, gtid := range set.Sets {
			add(gtid.SequenceNumber)
		}
	}
	return Position(total)
}

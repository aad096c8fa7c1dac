package view

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"

	"freshet/internal/column"
	"freshet/internal/source"
)

// CountKeys counts the keys that have rows in the view's first table.
func (v *View) CountKeys(ctx context.Context, src *source.Source) (count int, err error) {
	query := "SELECT COUNT(DISTINCT " + column.Quote(v.KeyColumn.Name) + ") FROM " + v.Tables[0].Name.SQL()
	_, err = src.Scan(ctx, v.Tables, query, func(_ int, printed []sql.RawBytes) (err error) {
		count, err = strconv.Atoi(string(printed[0]))
		return err
	})
	return count, err
}

// ScanKeys streams those keys, from one snapshot.
func (v *View) ScanKeys(ctx context.Context, src *source.Source, found func(Key)) (source.Moment, error) {
	query := "SELECT DISTINCT " + v.KeyColumn.Select() + " FROM " + v.Tables[0].Name.SQL()
	return src.Scan(ctx, v.Tables, query, func(_ int, printed []sql.RawBytes) error { return v.selectedKey(printed[0], found) })
}

func (v *View) selectedKey(printed []byte, found func(Key)) error {
	value, err := v.KeyColumn.FromSelect(printed)
	if err != nil || value.Null {
		return err
	}
	key, err := v.KeyOf(value)
	if IsBadValue(err) { // no request can spell it
		return nil
	}
	if err == nil {
		found(key)
	}
	return err
}

// NextKeys gives the keys in one of the view's Tables a page at a time. It starts after "", and has
// ended when next is "".
func (v *View) NextKeys(ctx context.Context, src *source.Source, table int, after string, limit int) (keys []Key, next string, err error) {
	key := v.KeyIn(v.Tables[table])
	order, test := column.Order{key.ForOrder()}, column.Quote(key.Name)+" IS NOT NULL"
	if after != "" {
		last, err := order.ReadKey(ctx, after)
		if err != nil || last[0] == nil {
			return nil, "", cmp.Or(err, column.ErrBadKey)
		}
		test = order[0].Compare(">", *last[0])
	}
	query := fmt.Sprintf("SELECT %s, %s FROM (SELECT DISTINCT %s FROM %s WHERE %s ORDER BY %[3]s LIMIT %[6]d) page ORDER BY %[3]s",
		key.Select(), order[0].Select(), column.Quote(key.Name), v.Tables[table].Name.SQL()+v.forceIndex(v.Tables[table]), test, limit)
	var last column.Value
	count := 0
	take := func(_ int, printed []sql.RawBytes) (err error) {
		last, err = order[0].FromSelect(printed[1])
		count++
		return cmp.Or(err, v.selectedKey(printed[0], func(key Key) { keys = append(keys, key) }))
	}
	err = withRoomToSort(func(buffer sortBuffer) error {
		keys, count = nil, 0
		_, err := src.Load(ctx, v.Tables, []string{buffer.apply(src, query)}, take)
		return err
	})
	if err != nil || count < limit {
		return keys, "", err
	}
	sortKey, err := order.AppendKey(nil, []column.Value{last})
	return keys, string(sortKey), err
}

// KeyIn returns the key's column in one of the view's Tables.
func (v *View) KeyIn(table *source.Table) *column.Column {
	return v.Triggers[slices.IndexFunc(v.Triggers, func(t Trigger) bool { return t.Table == table.Name && t.Cascade == nil })].Key
}

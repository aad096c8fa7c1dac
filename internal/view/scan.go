package view

import (
	"context"
	"database/sql"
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
	return src.Scan(ctx, v.Tables, query, func(_ int, printed []sql.RawBytes) error {
		value, err := v.KeyColumn.FromSelect(printed[0])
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
	})
}

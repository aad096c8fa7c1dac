package view

import (
	"bytes"
	"context"
	"database/sql"
	"strings"

	"freshet/internal/column"
	"freshet/internal/source"
)

const (
	// A key's own branch of a UNION costs MySQL as much as this many rows.
	rowsABranch = 30
	// crowdedFor is how many loads use a UNION after a range has met too many rows.
	crowdedFor = 100
)

// fitsRange reports whether IN would find the same rows as = does for each key.
func (v *View) fitsRange(requests []Request) bool {
	for _, r := range requests {
		whole := v.KeyColumn.Kind == column.Integer && len(r.Key.ID) <= 18 && !strings.Contains(r.Key.ID, ".")
		if r.Page.Limit != v.Keep || r.Page.Filters != nil || r.Page.after != nil ||
			!whole && v.KeyColumn.Kind != column.Text && v.KeyColumn.Kind != column.Binary {
			return false
		}
	}
	return v.indexHint != "" && len(requests) > 1
}

// loadRange reads the keys' Windows in one pass over the index. It gives nil if keys with many rows have crowded out others.
func (v *View) loadRange(
	ctx context.Context, src *source.Source, requests []Request, buffer sortBuffer, mayHold MayHold,
) ([]*Loaded, error) {
	results, byKey := make([]*Loaded, len(requests)), make(map[string]*Loaded, len(requests))
	var literals []string
	for i, request := range requests {
		if byKey[request.Key.ID] == nil {
			byKey[request.Key.ID], literals = newLoaded(v.Keep), append(literals, v.KeyColumn.Literal(request.Key.operand))
		}
		results[i] = byKey[request.Key.ID]
	}
	key, limit := column.Quote(v.KeyColumn.Name), len(literals)*(v.Keep+rowsABranch)
	from := v.fromTable(selection{
		indexHint: v.indexHint, where: key + " IN (" + strings.Join(literals, ",") + ")",
		order: append([]*column.Column{v.KeyColumn}, v.Order...), limit: limit, narrow: v.sortsNarrowly(buffer, false),
	})
	query := buffer.apply(src, "(SELECT "+key+" `key #`"+v.selectList()+from+")")

	var current *Loaded
	var spelling []byte
	read, kept, stray, rows := 0, 0, false, v.newRowReader(mayHold)
	moment, err := src.Load(ctx, v.Tables, []string{query}, func(_ int, printed []sql.RawBytes) error {
		read++
		if current == nil || !bytes.Equal(printed[0], spelling) {
			current, spelling = nil, append(spelling[:0], printed[0]...)
			if err := v.selectedKey(printed[0], func(key Key) { current = byKey[key.ID] }); err != nil || current == nil {
				stray = true
				return err
			}
		}
		return rows.add(current, printed[1:])
	})
	for _, loaded := range byKey {
		loaded.Moment, kept = moment, kept+len(loaded.Rows.Rows)
	}
	cut := read == limit || stray
	if cut || read-kept > len(literals)*rowsABranch {
		v.crowded.Store(crowdedFor)
	}
	if cut {
		return nil, err
	}
	return results, err
}

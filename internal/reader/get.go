package reader

import (
	"context"
	"errors"

	"freshet/internal/health"
	"freshet/internal/source"
	"freshet/internal/view"
)

// schemaAttempts is how often a table may change under one request.
const schemaAttempts = 3

// Get answers a request, and the caller must Release the result.
//
// It fails with Invalid, TooLarge, view.ErrUnknown or view.ErrTooLarge if the request is at fault. Any other error means that no
// right answer could be had, and its text may hold SQL or addresses. When ctx ends, Get stops waiting for anything but a load
// that caches nothing, which has a time limit of its own.
func (r *Reader) Get(ctx context.Context, request *Request) (Result, error) {
	if r.parts.Config.Views[request.View] == nil {
		return Result{}, view.ErrUnknown
	}
	held := &room{pool: r.readMemory, viewName: request.View, enough: largestPageBytes}
	if request.hasManyKeys() {
		held.enough = largestResultBytes
	}
	// A request starts again once it has waited for memory that it lacked, and if the view's tables change under it.
	schemaChanges := 0
	for {
		result, keyCount, err := r.attempt(ctx, request, held)
		switch {
		case err == nil:
			held.shrink()
			result.room = held
			return result, nil
		case errors.Is(err, errNoRoom):
			err = held.startAgain(ctx)
		case errors.Is(err, source.ErrSchemaChanged) && schemaChanges+1 < schemaAttempts:
			schemaChanges++
			held.release()
			err = nil
		}
		if err == nil {
			continue
		}
		held.release()
		if !isCallersFault(ctx, err) {
			r.metrics.failed(request.View, max(1, keyCount))
			r.troubles.failed(request.View, err)
		}
		return Result{}, err
	}
}

// attempt also says how many keys a failure counts for.
func (r *Reader) attempt(ctx context.Context, request *Request, held *room) (result Result, keyCount int, err error) {
	defer health.CatchPanic(&err)
	t, err := r.newTask(ctx, request, held)
	if err != nil {
		return Result{}, 0, err
	}
	switch {
	case request.Batch != nil:
		result, err = r.getBatch(ctx, &t, request.Batch)
	case request.Lookup != nil:
		result.Answer, err = r.getLookup(ctx, &t, request.Lookup)
	default:
		result.Answer, err = r.getKey(ctx, &t, request.Key)
	}
	return result, t.keyCount, err
}

func (r *Reader) getKey(ctx context.Context, t *task, text string) (Answer, error) {
	key, err := r.parseKey(t.view, "the key", text)
	if err != nil {
		return Answer{}, err
	}
	found, err := r.readKey(ctx, t, key)
	if err != nil {
		return Answer{}, err
	}
	r.metrics.answered(t.view.Name, found)
	return found, nil
}

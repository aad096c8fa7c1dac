package readapi

import (
	"errors"

	"github.com/valyala/fasthttp"

	"freshet/internal/health"
	"freshet/internal/source"
)

// schemaAttempts is how often a table may change under one request.
const schemaAttempts = 3

// viewRequest is a request below /v1/views/.
type viewRequest struct {
	*fasthttp.RequestCtx
	viewName, key, query string
	isBatch, isLookup    bool
}

// serveView starts again if the view's tables change under it, and once it has waited for memory that it lacked.
func (a *API) serveView(request *viewRequest) error {
	held := &room{pool: a.readMemory, viewName: request.viewName, enough: largestPageBytes}
	if request.isBatch || request.isLookup {
		held.enough = largestReplyBytes
	}
	for schemaChanges := 0; ; {
		keys, err := a.attempt(request, held)
		switch {
		case err == nil:
			return nil
		case errors.Is(err, errNoRoom):
			err = held.startAgain()
		case errors.Is(err, source.ErrSchemaChanged) && schemaChanges+1 < schemaAttempts:
			schemaChanges++
			held.release()
			err = nil
		}
		if err == nil {
			continue
		}
		held.release()
		if describe(err).Status >= fasthttp.StatusInternalServerError {
			a.metrics.failed(request.viewName, max(1, keys))
			a.troubles.failed(request.viewName, err)
		}
		return err
	}
}

// attempt either sends a reply, which takes over the room, or says how many keys have failed.
func (a *API) attempt(request *viewRequest, held *room) (keys int, err error) {
	defer health.CatchPanic(&err)
	r, err := a.parseRead(request.RequestCtx, request.viewName, request.query, request.isLookup)
	if err != nil {
		return 0, err
	}
	r.room, r.manyKeys = held, request.isBatch || request.isLookup
	var found reply
	switch {
	case request.isBatch:
		found, err = a.serveBatch(&r, request.PostBody())
	case request.isLookup:
		found, err = a.serveLookup(&r)
	default:
		found, err = a.serveKey(&r, request.key)
	}
	if err == nil {
		found.send(request.RequestCtx, held)
	}
	return r.keys, err
}

func (a *API) serveKey(r *read, text string) (reply, error) {
	key, err := a.parseKey(r.view, "the key", text)
	if err != nil {
		return reply{}, err
	}
	found, err := a.answer(r, key)
	if err != nil {
		return reply{}, err
	}
	a.metrics.answered(r.view.Name, found)
	return reply{answer: found}, nil
}

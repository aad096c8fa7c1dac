package collation

import "context"

// Server evaluates SQL expressions, and returns one value for each.
type Server func(ctx context.Context, expressions []string) ([]string, error)

// Gate may delay or refuse a query. If it admits one, done is given the query's error.
type Gate func(ctx context.Context) (done func(error), err error)

type gateKey struct{}

// WithGate returns a context under which each query for weights must first pass the gate.
func WithGate(ctx context.Context, gate Gate) context.Context {
	return context.WithValue(ctx, gateKey{}, gate)
}

// evaluate is this package's only way to the server.
func (s Server) evaluate(ctx context.Context, expressions []string) ([]string, error) {
	gate, gated := ctx.Value(gateKey{}).(Gate)
	if !gated {
		return s(ctx, expressions)
	}
	done, err := gate(ctx)
	if err != nil {
		return nil, err
	}
	values, err := s(ctx, expressions)
	done(err)
	return values, err
}

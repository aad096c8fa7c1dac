// Package health says what is wrong, once, in words that an operator can act on.
package health

import "errors"

// Problem is a failure with a known remedy.
type Problem struct {
	// Cause holds no secret.
	Cause string `json:"cause"`
	Fix   string `json:"fix"`
	// Server names the server that failed, if one did.
	Server string `json:"server,omitzero"`
	// Passing problems, such as a server that is down, are waited out and do not stop a start.
	Passing bool  `json:"-"`
	Err     error `json:"-"`
}

func (p *Problem) Error() string { return p.Cause + "; fix: " + p.Fix }

func (p *Problem) Unwrap() error { return p.Err }

// SameAs reports whether two problems are one. The wording of a server's failure varies with the call that met it, but its fix does not.
func (p *Problem) SameAs(other *Problem) bool {
	if p.Server != "" {
		return p.Server == other.Server && p.Fix == other.Fix
	}
	return p.Cause == other.Cause && p.Fix == other.Fix
}

// AsProblem returns the Problem in err, or describes err as a passing one.
func AsProblem(err error) *Problem {
	if problem, ok := errors.AsType[*Problem](err); ok {
		return problem
	}
	return &Problem{Cause: err.Error(), Fix: "none is needed unless it lasts; Freshet retries", Passing: true, Err: err}
}

package status

import (
	"fmt"
	"slices"

	"freshet/internal/health"
)

// Problem is something that is wrong, with what to do about it.
type Problem struct {
	Subject string `json:"subject"`
	Cause   string `json:"cause"`
	Fix     string `json:"fix"`
	// Server names the server that failed, if one did.
	Server string `json:"server,omitzero"`
}

func problemOf(subject string, err error) Problem {
	problem := health.AsProblem(err)
	return Problem{Subject: subject, Cause: problem.Cause, Fix: problem.Fix, Server: problem.Server}
}

func (p Problem) isStart() bool { return p.Fix == health.Starting.Fix }

func (p Problem) sameAs(other Problem) bool {
	own := health.Problem{Cause: p.Cause, Fix: p.Fix, Server: p.Server}
	return own.SameAs(&health.Problem{Cause: other.Cause, Fix: other.Fix, Server: other.Server})
}

// add lists one outage once, however many parts and processes have met it.
func (s *Status) add(problem Problem) {
	if !slices.ContainsFunc(s.Problems, problem.sameAs) {
		s.Problems = append(s.Problems, problem)
	}
}

func (s *Status) fail(subject string, err error) {
	if err != nil {
		s.add(problemOf(subject, err))
	}
}

func (s *Status) findMissingRoles(roles []string) {
	if len(s.Processes) == 0 {
		s.add(Problem{Subject: "freshet", Cause: "no process is running under the name " + s.Name, Fix: "run: freshet run"})
		return
	}
	for _, role := range roles {
		if s.Roles[role] == 0 {
			s.add(Problem{Subject: role, Cause: "no process has this role", Fix: "run: freshet run --roles " + role})
		}
	}
}

func (s *Status) findStaleShards() {
	stale := 0
	for _, shard := range s.Shards {
		if shard.Lag == nil || *shard.Lag > s.MaxStaleness {
			stale++
		}
	}
	if stale > 0 && len(s.Processes) > 0 {
		s.add(Problem{
			Subject: "pipeline",
			Cause:   fmt.Sprintf("%d of %d shards are further behind than max_staleness, so their reads go to MySQL", stale, len(s.Shards)),
			Fix: "mend any other problem first; with none, a backlog is being worked off, " +
				"and more projectors or Redis nodes would help",
		})
	}
}

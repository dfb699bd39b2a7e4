package checkup

import (
	"fmt"
	"strings"

	"kaldiq/queue/hold"
	"kaldiq/queue/private"
	"kaldiq/queue/report"
)

// showHost says what stays on this host between calls.
func (c *checker) showHost() {
	dir, err := private.Dir()
	if err != nil {
		c.problem("your calls cannot share a budget of queries, or slots for --hold: "+err.Error(), "they need a folder on a local disk that only you can enter; kaldiq makes it if it is missing")
		return
	}
	c.say(OK, "on this host your calls share the folder %s, which is yours alone (mode 0700)", dir)
	keepers := hold.Keepers()
	if len(keepers) == 0 {
		c.say(OK, "no process stays here for --hold just now")
	}
	for _, keeper := range keepers {
		c.say(Note, "process %d stays here for %s, with %s; it listens only on %s, and ends once idle or with kaldiq cancel",
			keeper.PID, keeper.Dir, describeHolders(keeper.Holders), keeper.Socket)
	}
}

func describeHolders(holders []hold.HolderReport) string {
	var parts []string
	for _, h := range holders {
		if h.Job != "" && h.State != hold.Ended {
			parts = append(parts, fmt.Sprintf("job %s (%s, %s)", h.Job, h.State, report.Count(h.Slots, "srun")))
		}
	}
	if parts == nil {
		return "no job"
	}
	return strings.Join(parts, " and ")
}

package backend

import (
	"regexp"

	"kaldiq/queue"
	"kaldiq/queue/folder"
)

// AboutJobID is the topic of SharedJobID's notice.
const AboutJobID Topic = "job id"

// expandsJobID passes over comments.
var expandsJobID = regexp.MustCompile(`(?m)^[ \t]*([^#\s].*)?\$\{?SLURM_JOB_?ID\b`)

// SharedJobID returns a warning for tasks that are to share a job, if they may name something after it.
func SharedJobID(job *queue.Job) string {
	var user string
	pathSh, _ := folder.ReadSmall(job.Path("path.sh")) // there may be none
	switch {
	case expandsJobID.MatchString(queue.Fill(job.Command, job.Var, 1)):
		user = "the command"
	case expandsJobID.Match(pathSh):
		user = "path.sh"
	default:
		return ""
	}
	return "warning: " + user + " uses $SLURM_JOB_ID, which tasks share under --hold and --pack; a scratch folder named after it would collide, so make one with mktemp -d"
}

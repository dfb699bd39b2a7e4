package backend

import (
	"io"
	"os"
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
	switch {
	case expandsJobID.MatchString(queue.Fill(job.Command, job.Var, 1)):
		user = "the command"
	case expandsJobID.Match(readPathSh(job)):
		user = "path.sh"
	default:
		return ""
	}
	return "warning: " + user + " uses $SLURM_JOB_ID, which tasks share under --hold and --pack; a scratch folder named after it would collide, so make one with mktemp -d"
}

func readPathSh(job *queue.Job) []byte {
	file, err := folder.OpenPlain(job.Path("path.sh"), os.O_RDONLY)
	if err != nil {
		return nil
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, 1<<20)) // what can be read is enough
	return content
}

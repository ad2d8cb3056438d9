/* Completes a command line for the shells' scripts, from the commands' own tables. */
#ifndef GK_TOOLS_COMPLETION_COMPLETE_H
#define GK_TOOLS_COMPLETION_COMPLETE_H

/* Takes the words after "ggufkit", of which the last is being typed, and may be empty. Prints
 *
 *     "files" if the shell should offer file names, and otherwise "words";
 *     the start of the last word that stays as it is, such as "--effort=", or an empty line;
 *     a line for each word that may follow that, with any description after a tab.
 *
 * Returns the exit status. */
int cli_complete(int argc, char **argv);

#endif

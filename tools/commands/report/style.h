/* page.css, which embed_style.py puts in the command. */
#ifndef GK_TOOLS_COMMANDS_REPORT_STYLE_H
#define GK_TOOLS_COMMANDS_REPORT_STYLE_H

extern const char report_style[];
extern const char report_style_digest[]; /* "sha256-..." */

#endif

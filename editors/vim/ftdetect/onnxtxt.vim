autocmd BufRead,BufNewFile *.onnxtxt,*.onnxtext,*.onnxsrc set filetype=onnxtxt
